-- What can be read from a file while the query is planned, which is when SQL fixes its column types.

-- The names and types that DuckDB's sniffer finds, or its error. reader is a read_csv call with no closing bracket.
-- json_serialize_plan is the one scalar function that binds a query, so its result can be an argument of query().
CREATE OR REPLACE MACRO _bq_csv_sniff(reader) AS
    list_transform(
        [json_serialize_plan('DESCRIBE FROM ' || reader || ')')],
        lambda _plan: {
            'names': json_extract_string(_plan, '$.plans[0].children[0].collection.values[0][*].value'),
            'types': json_extract_string(_plan, '$.plans[0].children[0].collection.values[1][*].value'),
            'error': json_extract_string(_plan, '$.error_message')
        }
    )[1];

-- Options that read whole lines. Each call reads a full buffer, so the small one comes first.
CREATE OR REPLACE MACRO _bq_csv_list_line_readers(file) AS
    list_transform([100000, 4000000], lambda _size: concat(
        file, ', delim = chr(1), quote = '''', escape = '''', nullstr = chr(2), header = true, all_varchar = true, ',
        'files_to_sniff = 1, buffer_size = ', _size
    ));

-- The first non-empty line from a 0-based index on, read as a header. Past the end, it is NULL or the first line.
CREATE OR REPLACE MACRO _bq_csv_read_line(line_reader, index) AS
    list_filter(
        [ltrim(_bq_csv_sniff(line_reader || ', sample_size = 1, strict_mode = false, skip = ' || index)['names'][1],
            chr(65279))],
        lambda _read: _read <> 'column0'
    )[1];

-- The 32 lines that follow skip lines and any comments, with those comments.
CREATE OR REPLACE MACRO _bq_csv_read_head(line_reader, skip) AS
    list_reduce(list_resize([[]::VARCHAR[]], 256), lambda _lines, _unused: CASE
        WHEN len(_lines) >= 32 AND starts_with(_lines[-32], '#') IS NOT TRUE THEN _lines
        ELSE list_append(_lines, _bq_csv_read_line(line_reader, skip + len(_lines)))
    END);

-- The index of the last line, by binary search, or start + 65,536 if the file is longer.
CREATE OR REPLACE MACRO _bq_csv_find_last_line(line_reader, first_line, start) AS
    list_reduce(list_prepend(0, list_transform(range(16, -1, -1), lambda _bit: 1 << _bit)), lambda _offset, _step: CASE
        WHEN _offset = 65536 THEN _offset
        WHEN _bq_csv_read_line(line_reader, start + _offset + _step) <> first_line THEN _offset + _step
        ELSE _offset
    END) + start;

CREATE OR REPLACE MACRO _bq_csv_raise_read_error(message) AS
    error('read_data: ' || CASE
        WHEN message ILIKE '%invalid unicode%' THEN 'the file is not in the given encoding, by default UTF-8. Pass '
            || 'encoding := ''latin-1'' or encoding := ''utf-16''. For a CSV file saved by Excel on Windows, run '
            || 'bayesql load --encoding cp1252.'
        WHEN message LIKE '%CSV parsing dialect%' THEN 'a quote is left open, or the rows differ in their fields.'
        ELSE regexp_replace(message, '(?s)\s*Possible (fixes|Solution).*', '')
    END);
