-- The delimiter, the header and the reader's options, from the first lines. DuckDB's sniffer is not asked for them:
-- it skips data rows that are narrower than later ones, and takes a padded title for the header.

-- The file's head. Records are the distinct lines, joined where a quoted cell spans several, as 'INDEX\x02TEXT'.
CREATE OR REPLACE MACRO _bq_csv_read_records(file, skip) AS
    list_transform(list_transform(
        [list_reduce(_bq_csv_list_line_readers(file), lambda _small, _large:
            CASE WHEN _bq_csv_sniff(_small || ', sample_size = 1, strict_mode = false')['error'] IS NULL
                THEN _small ELSE _large END
        )],
        lambda _reader: {
            'reader': _reader,
            'first_line': coalesce(
                _bq_csv_read_line(_reader, 0),
                _bq_csv_raise_read_error(_bq_csv_sniff(_reader || ', sample_size = 1, strict_mode = false')['error']),
                    ''
            ),
            'lines': _bq_csv_read_head(_reader, skip)
        }),
        lambda _head: struct_insert(_head, records := regexp_extract_all(
            list_aggregate(list_transform(_head['lines'], lambda _line, _nth: CASE
                WHEN _nth = 1 OR _line <> _head['first_line'] AND _line IS DISTINCT FROM _head['lines'][_nth - 1]
                THEN _nth || chr(2) || _line
            END), 'string_agg', chr(10)),
            '\d+\x02(?:"(?:[^"]|"")*")?(?:[,;|\t] ?"(?:[^"]|"")*"|[^\n])*'
        ))
    )[1];

CREATE OR REPLACE MACRO _bq_csv_split_record(record, delimiter) AS
    list_transform(
        [list_transform(
            regexp_extract_all(
                regexp_replace(record, '^\d+\x02', '') || delimiter,
                '(?s)( ?"(?:[^"]|""|\\")*" *|.*?)' || regexp_escape(delimiter), 1
            ),
            lambda _field: regexp_replace(_field, '(?s)^ ?"(.*)" *$|^ +$', '\1')
        )],
        lambda _fields: {
            'index': regexp_extract(record, '^\d+')::INTEGER,
            'text': regexp_replace(record, '^\d+\x02', ''),
            'is_comment': regexp_matches(record, '^\d+\x02#([# ]|$)'),
            'cells': _fields,
            'filled_count': len(list_filter(_fields[2:], lambda _filled: _filled <> ''))
        }
    )[1];

-- The rows under one delimiter, their usual width, and a score: how many have that width, or 0 if the delimiter
-- occurs only in some values of a single column.
CREATE OR REPLACE MACRO _bq_csv_score_delimiter(records, delimiter) AS
    list_transform(list_transform(list_transform(
        [list_transform(records, lambda _record: _bq_csv_split_record(_record, delimiter))],
        lambda _rows: {
            'rows': _rows,
            'widths': list_transform(list_filter(_rows, lambda _kept: NOT _kept['is_comment']),
                lambda _split: len(_split['cells']))
        }),
        lambda _counted: struct_insert(_counted, usual := list_max(list_transform(
            map_entries(list_histogram(list_filter(_counted['widths'], lambda _width: _width > 1))),
            lambda _entry: {'count': _entry['value']::BIGINT, 'width': _entry['key']}
        )))),
        lambda _table: {
            'score': CASE
                WHEN _table['widths'][1] > 1 OR _table['usual']['count'] >= greatest(
                    2, 0.7 * (len(_table['widths']) - list_position(_table['widths'], _table['usual']['width']) + 1)
                ) THEN _table['usual']['count'] ELSE 0
            END,
            'width': coalesce(_table['usual']['width'], 1), 'delimiter': delimiter, 'rows': _table['rows']
        }
    )[1];

-- The best delimiter. Ties go to the later candidate, since decimal commas are on as many lines as the semicolons.
-- A single column gets a candidate that does not occur in it.
CREATE OR REPLACE MACRO _bq_csv_choose_delimiter(records, delimiter) AS
    list_reduce(
        list_transform(
            CASE WHEN delimiter IS NULL THEN [',', '|', ';', chr(9)] ELSE [replace(delimiter, '\t', chr(9))] END,
            lambda _candidate: _bq_csv_score_delimiter(records, _candidate)
        ),
        lambda _best, _next: CASE
            WHEN _next['score'] > 0 AND _next['score'] >= _best['score'] OR _best['score'] = 0 AND _best['width'] > 1
            THEN _next ELSE _best
        END
    );

-- The position of the header: the first row that is as wide as the data and, unlike a padded title, mostly filled.
CREATE OR REPLACE MACRO _bq_csv_find_header(rows, width, header) AS
    list_position(list_transform(rows, lambda _row: NOT _row['is_comment']
        AND len(_row['cells']) >= width - (width > 2 AND rows[-1]['cells'][width] IS NOT DISTINCT FROM '')::INTEGER
        AND (header IS NOT NULL OR width = 1 OR 2 * _row['filled_count'] > list_max(
            list_transform(rows, lambda _other: CASE WHEN NOT _other['is_comment'] AND len(_other['cells']) = width
                THEN _other['filled_count'] END)
        ))
    ), true);

-- The cells of header_row that stand above a number or a date in first_row.
CREATE OR REPLACE MACRO _bq_csv_list_measure_names(header_row, first_row) AS
    list_filter(header_row['cells'], lambda _name, _column: _bq_csv_is_numeric(first_row['cells'][_column]));

CREATE OR REPLACE MACRO _bq_csv_is_numeric(text) AS regexp_full_match(text, '[-+\p{Sc} ]*\d[-+\d.,/: %\p{Sc}T]*');

-- Why the row at position cannot be taken for the header, or NULL. Years are common names, so they are not data.
CREATE OR REPLACE MACRO _bq_csv_validate_header(head, rows, position, measure_names, skip, header) AS
    CASE
        WHEN header IS NULL
            AND len(list_filter(measure_names, lambda _m: NOT _bq_csv_is_numeric(_m) AND _m NOT IN ('', 'NA'))) = 0
            AND len(list_filter(measure_names, lambda _m: NOT regexp_full_match(_m, ' ?(19|20)\d\d|NA|'))) > 0
            THEN concat(
                'line ', coalesce(skip, 0) + rows[position]['index'], ' looks like data: ',
                _bq_literal(left(rows[position]['text'], 60)), '. ',
                CASE WHEN position > 1 THEN 'The lines above it have fewer fields; add any that are missing. ' END,
                'Pass header := false if the file has no header, or header := true if these are the names.'
            )
        -- Rows with several values are skipped only above an empty line, or above names that head numbers.
        WHEN len(list_filter(rows[:position - 1], lambda _above: _above['filled_count'] > 0
            AND NOT _above['is_comment'])) > 0
            AND len(measure_names) = 0 AND rows[position - 1]['filled_count'] > 0
            AND head['lines'][rows[position]['index']] IS DISTINCT FROM head['lines'][rows[position]['index'] + 1]
            THEN concat(
                'the lines above line ', rows[position]['index'], ' have fewer fields than the rest. Pass skip := ',
                rows[position]['index'] - 1, ' if that line is the header, or skip := 0 if line 1 is.'
            )
    END;

-- The head, its rows under the best delimiter, and the position of the header among them, 0 if there is none.
CREATE OR REPLACE MACRO _bq_csv_find_table(file, delimiter, skip, header) AS
    list_transform(list_transform(
        [_bq_csv_read_records(file, coalesce(skip, 0))],
        lambda _read: struct_insert(_bq_csv_choose_delimiter(_read['records'], delimiter), head := _read)),
        lambda _found: struct_insert(_found, position := CASE
            WHEN _found['rows'][1] IS NULL THEN error('read_data: the file is empty.')
            WHEN delimiter IS NULL AND _found['score'] = 0 AND regexp_full_match(
                list_aggregate(_found['head']['records'], 'string_agg', chr(10)),
                '.* .*(\n.*(" "[^"]*"|\S +[-+]?[\d.]+))+'
            ) THEN error('read_data: spaces may separate the columns. Pass delimiter := '' '' if they do, '
                || 'or delimiter := '','' if not.')
            WHEN NOT header THEN 0
            WHEN skip IS NOT NULL THEN 1
            ELSE coalesce(
                _bq_csv_find_header(_found['rows'], CASE WHEN _found['score'] > 0
                    THEN _found['width'] ELSE 1 END, header),
                error('read_data: the first lines hold no header. Pass skip := 0, or the number of lines above it.')
            )
        END)
    )[1];
