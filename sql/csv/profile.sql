-- For bayesql load, which runs a query between planning steps and so can apply the rules to the rows themselves.

-- One row: cells, a few for each column that represent all those in the first row_count rows (NULL for all rows), and
-- for each column, up to three odd values if most of the others match a rule.
CREATE OR REPLACE MACRO _bq_csv_profile(layout, options, date_format, row_count) AS TABLE
    WITH _bq_csv_cells AS (
        -- Short integers map to one representative value, so most cells skip pattern matching.
        SELECT _bq_column, CASE WHEN regexp_full_match(_bq_raw, '-?[1-9]\d{1,4}')
            THEN '10' ELSE _bq_raw END AS _bq_cell,
            count(*) AS _bq_count
        FROM (
            SELECT unnest(_bq_row) AS _bq_raw, generate_subscripts(_bq_row, 1) AS _bq_column
            FROM (
                SELECT [UNPACK(COLUMNS('^_bq_\d'))] AS _bq_row
                FROM query(_bq_csv_build_rows_sql(layout, options['total_row'])) LIMIT row_count
            )
        )
        GROUP BY ALL
    ),
    -- Cells are in one class if they match the same rules, and agree in all else that infer.sql looks at.
    _bq_csv_classes AS (
        SELECT _bq_column, _bq_mask, _bq_is_missing, min(_bq_text, 3) AS _bq_examples, sum(_bq_count) AS _bq_count,
            sum(_bq_count) FILTER (_bq_mask > 0 OR TRY_CAST(_bq_text AS DOUBLE) IS NOT NULL) AS _bq_typed_count
        FROM (
            SELECT *, _bq_csv_match_rules(_bq_text, date_format) AS _bq_mask,
                list_contains(options['markers'], _bq_text) AS _bq_is_missing
            FROM (SELECT *, trim(_bq_cell) AS _bq_text FROM _bq_csv_cells WHERE _bq_cell IS NOT NULL)
        )
        GROUP BY _bq_column, _bq_mask, _bq_is_missing, _bq_text IN ('NA', 'F'), regexp_matches(_bq_text, '\p{Ll}'),
            CASE WHEN _bq_mask > 0
                THEN concat(regexp_replace(_bq_text, '[^.,:%\p{Sc}]', '', 'g'), len(_bq_text) <= 3) END
    )
    SELECT
        _bq_column,
        flatten(list(_bq_examples)) AS cells,
        CASE WHEN 2 * sum(_bq_typed_count) FILTER (NOT _bq_is_missing) >= sum(_bq_count) FILTER (NOT _bq_is_missing)
            THEN arg_min(_bq_examples, (bit_count(_bq_mask), _bq_count)) FILTER (NOT _bq_is_missing)
        END AS odd_values
    FROM _bq_csv_classes GROUP BY _bq_column;

-- One row: the query for the typed rows, the columns, and the aggregates that check the table once it is created.
CREATE OR REPLACE MACRO _bq_csv_plan_load(layout, options, date_format, row_count) AS TABLE
    WITH _bq_csv_profiled AS (
        SELECT
            list(struct_update(_bq_head, cells := coalesce(cells, []),
                sniffed_type := NULL::VARCHAR) ORDER BY _bq_column ASC) AS _bq_seen,
            list(odd_values ORDER BY _bq_column ASC) AS odd_values
        FROM (SELECT unnest(layout['columns']) AS _bq_head, generate_subscripts(layout['columns'], 1) AS _bq_column)
        LEFT JOIN _bq_csv_profile(layout, options, date_format, row_count) USING (_bq_column)
    ),
    _bq_csv_matched AS (SELECT odd_values,
        _bq_csv_match_columns(_bq_seen, options, date_format) AS _bq_matched FROM _bq_csv_profiled),
    _bq_csv_chosen AS (
        SELECT odd_values, _bq_csv_choose_rules(_bq_matched, layout['delimiter'], options) AS _bq_columns,
            1 + _bq_csv_starts_counting(layout)::INTEGER AS _bq_first
        FROM _bq_csv_matched
    )
    SELECT
        _bq_csv_build_select_sql(layout, _bq_columns, options) AS select_sql,
        _bq_csv_build_total_sql(_bq_columns[_bq_first:], options) AS total_sql,
        list_transform(_bq_columns, lambda _planned, _nth: {
            'name': _planned['name'],
            'odd_values': CASE WHEN _planned['type'] = 'VARCHAR' AND NOT _planned['is_given'] THEN odd_values[_nth] END,
            'filler_sql': CASE WHEN _bq_csv_is_filler(_planned, _nth, _bq_first)
                THEN _bq_csv_build_filler_sql(_planned) END
        }) AS columns
    FROM _bq_csv_chosen;
