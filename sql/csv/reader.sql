-- The read_csv call that splits a file into cells of text. Calls are kept without their closing bracket.

-- By default, a directory named like year=2024 would replace the file's own column, and # could start a comment.
CREATE OR REPLACE MACRO _bq_csv_open(path, encoding) AS
    _bq_check_dialect('read_data', 'read_csv(')
    || _bq_literal(_bq_check(
        'read_data', path::VARCHAR, path IS NOT NULL AND typeof(path) = 'VARCHAR', 'path must be text',
        'For several files, use a glob such as ''sales/*.csv''.'
    ))
    || ', encoding = ' || _bq_literal(coalesce(encoding, 'utf-8')) || ', hive_partitioning = false, comment = ''''';

-- The number of lines above the one that the head has at index. It has that line also for each empty line before it.
CREATE OR REPLACE MACRO _bq_csv_count_lines_above(head, index, skip) AS
    skip + index - 1 + CASE
        WHEN head['lines'][index] IS DISTINCT FROM head['lines'][index + 1] THEN 0
        WHEN _bq_csv_read_line(replace(head['reader'], 'nullstr = chr(2), ', ''), skip + index - 1) IS NOT NULL THEN 0
        ELSE coalesce(list_position(list_transform(
            head['lines'][index + 1:], lambda _later: _later IS DISTINCT FROM head['lines'][index]
        ), true) - 1, 0)
    END;

-- From the result of _bq_csv_find_table: the call with its dialect, and the header and data rows of the head.
CREATE OR REPLACE MACRO _bq_csv_build_dialect(file, layout, skip, header) AS {
    'head': layout['head'],
    'delimiter': layout['delimiter'],
    'header_row': CASE WHEN header IS NOT false THEN coalesce(
        error('read_data: ' || _bq_csv_validate_header(
            layout['head'], layout['rows'], layout['position'],
            _bq_csv_list_measure_names(layout['rows'][layout['position']], layout['rows'][layout['position'] + 1]),
            skip, header
        )),
        layout['rows'][layout['position']]
    ) END,
    'rows': list_filter(layout['rows'][layout['position'] + 1:], lambda _body: list_max(_body['cells']) <> ''),
    'dialect': concat(
        file, ', delim = ', _bq_literal(layout['delimiter']), ', header = ', header IS NOT false,
        ', skip = ', CASE WHEN header IS false THEN coalesce(skip, 0)
            ELSE _bq_csv_count_lines_above(layout['head'], layout['rows'][layout['position']]['index'], coalesce(skip, 0))
        END,
        ', quote = ''"'', escape = ', _bq_literal(CASE
            WHEN regexp_matches(list_aggregate(layout['head']['records'], 'string_agg'), '\\"[^",;|\t]')
                THEN '\' ELSE '"'
        END)
    )
};

-- The call that sniffs types. Without dateformat, the sniffer would guess the order of day and month.
CREATE OR REPLACE MACRO _bq_csv_build_sniffer(dialect, delimiter, markers, sample_size,
    options := 'dateformat = ''%Y-%m-%d''') AS
    dialect || ', sample_size = ' || sample_size || ', files_to_sniff = -1, nullstr = ['
        || _bq_comma_list(list_transform(markers, lambda _marker: CASE
        WHEN NOT contains(_marker, delimiter)
        THEN concat_ws(', ', _bq_literal(_marker), CASE WHEN delimiter <> ' ' THEN _bq_literal(' ' || _marker) END)
    END)) || '], ' || options;

-- The options of the strictest mode in which the sniffer accepts the file, and that sniff. Padding allows a line of
-- spaces, and leaves ragged rows to _bq_csv_check_width. Non-strict mode hides open quotes, so it is only for mixed
-- line ends: those fail even when whole lines are read, or with the parser's "invalid state".
-- Both match columns by position, so a glob gets neither.
CREATE OR REPLACE MACRO _bq_csv_choose_mode(sniffer, line_reader, is_ragged, is_glob) AS
    list_reduce(
        list_transform(
            ['', '', ', null_padding = true, parallel = false',
                ', null_padding = true, parallel = false, strict_mode = false'],
            lambda _options: {'names': []::VARCHAR[], 'types': []::VARCHAR[], 'error': '', 'options': _options}
        ),
        lambda _last, _mode: CASE
            WHEN _last['error'] IS NULL THEN _last
            WHEN CASE WHEN is_glob THEN _mode['options'] <> '' ELSE is_ragged AND _mode['options'] = '' END THEN _last
            WHEN CASE WHEN contains(_mode['options'], 'strict_mode') AND NOT contains(_last['error'], 'invalid state')
                THEN _bq_csv_sniff(line_reader || ', sample_size = 1')['error'] IS NULL
            END THEN _last
            ELSE struct_insert(_bq_csv_sniff(sniffer || _mode['options']), options := _mode['options'])
        END
    );

CREATE OR REPLACE MACRO _bq_csv_check_names(path, names, reader) AS
    CASE
        WHEN len(names) > 5000
            THEN error('read_data: a file may have at most 5,000 columns; got ' || len(names) || '. Use read_csv.')
        WHEN regexp_matches(list_aggregate(names, 'string_agg', chr(10)), '(?im)^_bq_')
            THEN error('read_data: a column''s name starts with _bq_, which is reserved. Rename it.')
        WHEN NOT regexp_matches(path, '[*?[]') THEN names
        -- The reader rejects a later file that lacks a column, but ignores an extra one.
        ELSE coalesce(error(
            'read_data: a later file has a column '
            || _bq_identifier(_bq_csv_sniff(reader || ', union_by_name = true')['names'][len(names) + 1])
            || ' that the first file lacks. Read the files separately, and combine them with UNION ALL BY NAME.'
        ), names)
    END;

-- How to read a file's cells, and for each column its name, its cells in the head, and the sniffer's type from
-- sample_size rows. is_complete says that the head is the whole file.
CREATE OR REPLACE MACRO _bq_csv_detect_layout(path, delimiter, encoding, skip, header, nulls, sample_size,
    is_ragged := false) AS
    list_transform(list_transform(list_transform(list_transform(
        [_bq_csv_find_table(
            _bq_csv_open(path, encoding), delimiter::VARCHAR,
            _bq_check('read_data', skip, skip >= 0, 'skip must be a number of lines')::BIGINT, header::BOOLEAN
        )],
        lambda _located: _bq_csv_build_dialect(_bq_csv_open(path, encoding), _located, skip::BIGINT, header::BOOLEAN)),
        lambda _file: struct_insert(_file, mode := _bq_csv_choose_mode(
            _bq_csv_build_sniffer(_file['dialect'], _file['delimiter'], _bq_csv_list_markers(nulls), sample_size),
            _file['head']['reader'], is_ragged, regexp_matches(path, '[*?[]')
        ))),
        lambda _parsed: struct_insert(
            _parsed,
            is_complete := header::BOOLEAN IS NOT false AND NOT regexp_matches(path, '[*?[]')
                AND list_distinct(_parsed['head']['lines'][-2:]) = [_parsed['head']['first_line']],
            is_padded := contains(_parsed['mode']['options'], 'null_padding'),
            reader := concat(_parsed['dialect'], ', all_varchar = true, allow_quoted_nulls = false, sample_size = 1',
                coalesce(
                _bq_csv_raise_read_error(_parsed['mode']['error']), _parsed['mode']['options']
            ))
        )),
        lambda _layout: {
            'reader': _layout['reader'],
            'dialect': _layout['dialect'] || _layout['mode']['options'],
            'sample_size': sample_size,
            'delimiter': _layout['delimiter'],
            'line_reader': _layout['head']['reader'],
            'first_line': _layout['head']['first_line'],
            'data_start': coalesce(skip::BIGINT, 0) + _layout['rows'][1]['index'] - 1,
            'width': len(coalesce(_layout['header_row'], _layout['rows'][1])['cells']),
            'is_padded': _layout['is_padded'],
            'is_complete': _layout['is_complete'],
            -- R quotes every name, and every text value but NA.
            'is_from_r': regexp_full_match(_layout['header_row']['text'], '(?s)".*"') IS TRUE
                AND NOT _layout['is_padded'] AND len(_bq_csv_list_nulls(nulls)) IS DISTINCT FROM 0,
            'columns': list_transform(
                _bq_csv_check_names(
                    path, _bq_csv_sniff(_layout['reader'] || ', nullstr = chr(2)')['names'], _layout['reader']
                ),
                lambda _title, _index: {
                    'name': _title,
                    'is_unnamed': header IS NULL AND coalesce(_layout['header_row']['cells'][_index], '') = '',
                    'sniffed_type': CASE WHEN NOT _layout['is_complete'] THEN _layout['mode']['types'][_index] END,
                    'cells': list_transform(_layout['rows'], lambda _data: _data['cells'][_index])
                }
            )
        }
    )[1];

CREATE OR REPLACE MACRO _bq_csv_is_total_label(text) AS lower(text) IN ('total', 'totals', 'total:', 'grand total');

-- SQL for the cells as text, in columns _bq_1, _bq_2 and so on, without the rows that hold only delimiters.
CREATE OR REPLACE MACRO _bq_csv_build_rows_sql(layout, total_row) AS
    'FROM ' || layout['reader'] || ', nullstr = ' || _bq_literal(CASE
        WHEN layout['is_from_r'] THEN 'NA' WHEN layout['is_padded'] OR layout['width'] = 1 THEN chr(2) ELSE ''
    END) || replace(concat(
        -- Non-strict mode would drop a row's extra cells. One more name than there are columns catches them.
        CASE WHEN layout['is_padded'] THEN ', names = string_split(''{}, _bq_extra'', '', '')) WHERE CASE'
            ELSE ') AS _bq_file({}) WHERE CASE'
        END,
        CASE WHEN total_row = 'skip' THEN ' WHEN _bq_csv_is_total_label(_bq_1) THEN false' END,
        CASE
            WHEN layout['is_padded'] THEN concat(
                ' WHEN trim(concat({})) = '''' THEN false ELSE _bq_csv_check_width([{}, _bq_extra], ', layout['width'],
                    ', ',
                layout['width'] - layout['columns'][layout['width']]['is_unnamed']::INTEGER, ')'
            )
            WHEN layout['width'] = 1 THEN ' WHEN true THEN true'
            ELSE ' WHEN _bq_1 > ''!'' THEN true ELSE trim(concat({})) <> '''''
                || CASE WHEN layout['is_from_r'] THEN ' OR _bq_1 IS NULL' ELSE '' END
        END, ' END'
    ), '{}', _bq_comma_list(list_transform(layout['columns'], lambda _unused, _nth: '_bq_' || _nth)));

CREATE OR REPLACE MACRO _bq_csv_check_width(cells, max_width, min_width) AS
    CASE WHEN cells[min_width] IS NULL OR list_max(cells[max_width + 1:]) > '' THEN error(format(
        'read_data: the header has {} fields, but the row {} has {}. Correct that row, or pass skip := N if the header '
        || 'is further down.', max_width, _bq_literal(left(list_aggregate(cells, 'string_agg', ','), 80)),
            list_count(cells)
    )) ELSE true END;
