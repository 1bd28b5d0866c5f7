-- Whether the first column is R's or pandas' row numbers, as far as the head and one late line show.
CREATE OR REPLACE MACRO _bq_csv_has_row_numbers(layout) AS
    CASE
        WHEN NOT _bq_csv_starts_counting(layout) THEN false
        WHEN layout['is_complete'] THEN true
        ELSE list_transform(
            [_bq_csv_find_last_line(layout['line_reader'], layout['first_line'], layout['data_start'])],
            lambda _late: regexp_extract(_bq_csv_read_line(layout['line_reader'], _late), '^"?(\d+)', 1)
                = (_late - layout['data_start'] + layout['columns'][1]['cells'][1]::INTEGER)::VARCHAR
        )[1]
    END;

-- The typed rows without their filler columns. A first branch returns no rows, and checks what only a scan can show.
CREATE OR REPLACE MACRO _bq_csv_build_query(select_sql, fillers, total_sql) AS
    concat(
        'WITH _bq_csv_typed AS NOT MATERIALIZED (', select_sql, ') SELECT * ',
        'EXCLUDE (' || nullif(_bq_comma_list(list_transform(fillers, lambda _f: _bq_identifier(_f['name']))), '')
            || ')',
        ' FROM (',
        '(SELECT _bq_csv_typed.* FROM (SELECT 1 FROM _bq_csv_typed HAVING NOT (' || nullif(concat_ws(
            ' AND ', total_sql,
            'CASE WHEN '
            || list_aggregate(list_transform(fillers, lambda _f: _bq_csv_build_filler_sql(_f)), 'string_agg', ' AND ')
            || ' THEN true ELSE error(''read_data: an unnamed column starts empty or as row numbers, and later holds '
            || 'other values. Pass header := true to keep it.'') END'
        ), '') || ')) LEFT JOIN (FROM _bq_csv_typed LIMIT 0) AS _bq_csv_typed ON true LIMIT 1) UNION ALL ',
        'FROM _bq_csv_typed)'
    );

-- Reads a delimited file as R, Excel or a person saved it. It finds the delimiter and the header. A column gets a type
-- only if every value converts without loss, and is text otherwise. Where a file can be read in two ways, it stops and
-- names the option that resolves it. The file may be compressed. `path` may be a glob, whose files must have the same
-- columns.
--
-- - `delimiter`: the separator, if it is not a comma, semicolon, tab or bar.
-- - `decimal`: `'.'` or `','`; the other sign then separates thousands.
-- - `date_format`: a `strptime` format, such as `'%d/%m/%Y'`. A time of day may follow the date.
-- - `encoding`: `'utf-8'`, `'utf-16'` or `'latin-1'`.
-- - `skip`: the number of lines above the header.
-- - `nulls`: more ways in which the file spells a missing value. With `[]`, NA in a text column is always text.
-- - `types`: some columns' types, as in `{'zip': 'VARCHAR', 'price': 'DOUBLE'}`.
-- - `header`: `false` if there is none; `true` to accept names that look like data, and to keep unnamed columns.
-- - `sample_size`: how many rows decide the types, or -1 for all. A later value that does not fit is an error.
-- - `total_row`: `'skip'` or `'keep'`, for a row labelled Total that holds the sum of the others.
-- Returns: the file's columns, and its rows in order.
-- Example: SELECT tailnum, year, seats FROM read_data('examples/data/planes.csv') ORDER BY tailnum ASC LIMIT 3
CREATE OR REPLACE MACRO read_data(
    path, delimiter := NULL, decimal := NULL, date_format := NULL, encoding := 'utf-8', skip := NULL, nulls := NULL,
    types := NULL, header := NULL, sample_size := -1, total_row := NULL
) AS TABLE
    FROM query(list_transform(list_transform(list_transform(list_transform(list_transform(
        [{
            'layout': _bq_csv_detect_layout(path, delimiter, encoding, skip, header, nulls, _bq_check(
                'read_data', sample_size, (sample_size > 0 OR sample_size = -1) IS TRUE,
                'sample_size must be a number of rows, or -1 for all'
            )::BIGINT),
            'options': _bq_csv_check_options(decimal, date_format, nulls, types, total_row)
        }],
        lambda _s: struct_insert(_s, columns := _bq_csv_match_columns(
            _s['layout']['columns'], _s['options'], coalesce(date_format::VARCHAR, '%Y')
        ))),
        lambda _s: struct_update(_s, columns := _bq_csv_confirm_rules(_s['layout'], _s['columns'], _s['options']))),
        lambda _s: struct_update(_s,
            columns := _bq_csv_choose_rules(_s['columns'], _s['layout']['delimiter'], _s['options']))),
        lambda _s: struct_insert(_s, first := 1 + _bq_csv_has_row_numbers(_s['layout'])::INTEGER)),
        lambda _s: _bq_csv_build_query(
            _bq_csv_build_select_sql(_s['layout'], _s['columns'], _s['options']),
            list_filter(_s['columns'], lambda _column_entry, _nth: _bq_csv_is_filler(_column_entry, _nth, _s['first'])),
            _bq_csv_build_total_sql(_s['columns'][_s['first']:], _s['options'])
        )
    )[1]);
