-- The query that converts cells of text to the chosen types. It checks every cell, and fails rather than lose a value.

-- NULL if text matches markers, a pattern for missing values; otherwise an error. In message, {} is the text.
CREATE OR REPLACE MACRO _bq_csv_reject_cell(text, markers, message) AS
    CASE WHEN NOT regexp_full_match(text, markers) THEN error(replace(message, '{}', text)) END;

CREATE OR REPLACE MACRO _bq_csv_keep_if_equal(value, original) AS CASE WHEN value = original THEN value END;

-- SQL for a column's parser, in which {} is the trimmed cell.
CREATE OR REPLACE MACRO _bq_csv_build_parser_sql(col, options) AS
    list_transform([
        replace(coalesce(col['rule']['sql'], 'NULL'), '{format}', _bq_literal(coalesce(options['date_format'], '')))
    ], lambda _sql: CASE
        WHEN col['rule']['name'] = 'formatted' AND NOT col['is_given']
            THEN 'CASE WHEN _bq_csv_get_unit({}) IN ('''', ' || _bq_literal(col['unit']) || ') THEN ' || _sql || ' END'
        WHEN col['type'] = 'DATE' OR col['type'] = 'BIGINT' AND col['is_given']
            THEN format('_bq_csv_keep_if_equal(TRY_CAST({0} AS {1}), {0})', _sql, col['type'])
        ELSE _sql
    END || CASE WHEN col['is_given'] AND col['type'] IN ('BIGINT', 'DOUBLE')
        THEN ', TRY_CAST(regexp_extract({}, ''^[-+]?\d+$'') AS ' || col['type'] || ')' ELSE ''
    END)[1];

-- SQL that is true where the plain cast {cast} of the cell {text} needs no parser, or NULL if it always does. Such a
-- cast accepts 007, +44 and 1_0, and rounds 1.5 to an integer; the integer is then too small for the length of its
-- text.
CREATE OR REPLACE MACRO _bq_csv_build_plain_sql(col) AS
    CASE
        WHEN col['type'] = 'BIGINT'
            THEN '{cast} >= [0, 10, 100, 1000, 10000][strlen({text})] THEN {cast} WHEN {cast}::VARCHAR = {text}'
        WHEN col['type'] = 'BOOLEAN' THEN '{cast}::VARCHAR = lower({text})'
        WHEN col['rule']['name'] IN ('plain', 'grouped') THEN '_bq_csv_is_plain_double({text}, {cast})'
        WHEN col['rule']['name'] = 'iso' THEN '{cast} IS NOT NULL AND {text} LIKE '
            || _bq_literal(CASE WHEN col['type'] = 'DATE' THEN '____-__-__' ELSE '____-__-__ __:__:__' END)
    END;

CREATE OR REPLACE MACRO _bq_csv_is_plain_double(text, value) AS
    abs(value) < 1e15 AND NOT contains(text, '_')
    AND (text >= '1' OR prefix(text, '0.') OR text = '0' OR text >= '-1' AND text < '-:' OR prefix(text, '-0.'));

-- SQL for a column's value. A column that looked empty has no parser, so a value in it is an error.
CREATE OR REPLACE MACRO _bq_csv_build_value_sql(col, nth, options, is_na_missing) AS
    concat(
        'CASE',
        ' WHEN trim(_bq_' || nth || ') IN ('
            || list_aggregate(list_transform(options['nulls'], lambda _null: _bq_literal(_null)), 'string_agg')
                || ') THEN NULL',
        replace(replace(CASE
            WHEN col['is_text'] THEN concat(
                CASE WHEN is_na_missing AND NOT col['is_code'] THEN ' WHEN {text} IN (''NA'', '' NA'') THEN NULL' END,
                ' WHEN {text} < ''!'' OR suffix({text}, '' '') THEN nullif(nfc_normalize(trim({text})), '''')',
                ' ELSE nfc_normalize({text}) END'
            )
            ELSE concat(
                ' WHEN ' || _bq_csv_build_plain_sql(col) || ' THEN {cast}', ' WHEN {text} <> ''NA'' THEN coalesce(',
                replace(_bq_csv_build_parser_sql(col, options), '{}', 'trim({text})'), ', _bq_csv_reject_cell({text}, '
            )
        END, '{text}', '_bq_' || nth), '{cast}', '_bq_cast_' || nth),
        CASE WHEN NOT col['is_text'] THEN concat(
            _bq_literal(' *(' || replace(list_aggregate(_bq_csv_list_markers(NULL), 'string_agg', '|'), '.', '\.')
                || ') *'), ', ',
            _bq_literal(format(
                'read_data: column {0} is {1}, but holds ''{{}}''. Pass types := {{{2}: ''VARCHAR''}}, '
                || 'or nulls := [''{{}}''] if it is missing.',
                _bq_identifier(col['name']), col['type'], _bq_literal(col['name'])
            )), ')) END::', col['type']
        ) END,
        ' AS ', _bq_identifier(col['name'])
    );

-- SQL for the typed rows. Outside R's layout, NA in a text column is missing only if it occurs among numbers too, and
-- the column does not hold upper-case codes, among which it is Namibia or North America.
CREATE OR REPLACE MACRO _bq_csv_build_select_sql(layout, columns, options) AS
    list_transform([
        NOT layout['is_from_r'] AND options['nulls'] IS DISTINCT FROM []
        AND list_bool_or(list_transform(columns, lambda _measure: _measure['has_na'] AND _measure['type'] <> 'VARCHAR'))
    ], lambda _is_na_missing: 'SELECT ' || _bq_comma_list(list_transform(
        columns, lambda _output, _nth: _bq_csv_build_value_sql(_output, _nth, options, _is_na_missing)
    )))[1]
    || ' FROM (SELECT *, ' || _bq_comma_list(list_transform(
        columns, lambda _input, _nth: format('TRY_CAST(_bq_{0} AS {1}) AS _bq_cast_{0}', _nth, _input['type'])
    )) || ' ' || _bq_csv_build_rows_sql(layout, options['total_row']) || ')';

-- Whether the first column is unnamed and, in the head, counts up from 0 or 1.
CREATE OR REPLACE MACRO _bq_csv_starts_counting(layout) AS
    (layout['width'] > 1 AND layout['columns'][1]['is_unnamed'] AND list_contains(
        [range(len(layout['columns'][1]['cells']))::VARCHAR[],
            generate_series(1, len(layout['columns'][1]['cells']))::VARCHAR[]],
        layout['columns'][1]['cells']
    )) IS TRUE;

-- Whether the nth column seems to hold nothing: it precedes the first real one, or is unnamed and empty.
CREATE OR REPLACE MACRO _bq_csv_is_filler(col, nth, first) AS nth < first OR col['is_unnamed'] AND col['is_empty'];

-- Aggregate SQL over the typed rows: whether a column holds only row numbers, or nothing.
CREATE OR REPLACE MACRO _bq_csv_build_filler_sql(col) AS
    format(CASE WHEN col['type'] = 'BIGINT'
        THEN '(count({0}) = count(*) AND max({0}) - min({0}) = count(*) - 1 '
            || 'AND 2 * sum({0}) = count(*) * (min({0}) + max({0})))'
        ELSE 'count({0}) = 0'
    END, _bq_identifier(col['name']));

-- Aggregate SQL over the typed rows: true, or an error if rows labelled Total hold the sum of the others.
CREATE OR REPLACE MACRO _bq_csv_build_total_sql(columns, options) AS
    CASE WHEN columns[1]['type'] = 'VARCHAR' AND options['total_row'] IS NULL THEN
        'CASE WHEN count(*) > 2 AND (' || list_aggregate(list_transform(
            list_filter(columns, lambda _summed: _summed['type'] IN ('BIGINT', 'DOUBLE'))[:20],
            lambda _summed: format(
                'abs(sum({0}) / nullif(sum({0}) FILTER (_bq_csv_is_total_label({1})), 0) - 2) < 1e-3',
                _bq_identifier(_summed['name']), _bq_identifier(columns[1]['name'])
            )
        ), 'string_agg', ' OR ') || ') THEN error(' || _bq_literal(
            'read_data: the row labelled Total holds the sum of the others, which would count them twice. '
            || 'Pass total_row := ''skip'' to leave it out, or total_row := ''keep'' if it is data.'
        ) || ') ELSE true END'
    END;
