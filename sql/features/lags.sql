-- Features from the rows before, in the order of a column.

-- SQL for a column's value some rows back; -1 is the next row.
CREATE OR REPLACE MACRO _bq_lags_build_lag_sql(name, steps) AS
    CASE WHEN steps = 0 THEN name ELSE format('lag({}, {}) OVER _bq_series', name, steps) END;

-- Both ways, because a month after 28 February falls short of 31 March.
CREATE OR REPLACE MACRO _bq_lags_exceeds_gap(earlier, later, max_gap) AS earlier + max_gap < later
    AND later - max_gap > earlier;

-- SQL for whether the row some steps back ties with the one before it, and whether a long gap lies between them.
CREATE OR REPLACE MACRO _bq_lags_build_tie_sql(steps) AS
    _bq_lags_build_lag_sql('_bq_order_by', steps) || ' = ' || _bq_lags_build_lag_sql('_bq_order_by', steps + 1);

CREATE OR REPLACE MACRO _bq_lags_build_gap_sql(steps) AS
    format(
        '_bq_lags_exceeds_gap({}, {}, _bq_max_gap)',
        _bq_lags_build_lag_sql('_bq_order_by', steps + 1), _bq_lags_build_lag_sql('_bq_order_by', steps)
    );

-- Plain columns sort in half the time of the STRUCT that holds them.
CREATE OR REPLACE MACRO _bq_lags_build_window_sql(group_by) AS
    ' WINDOW _bq_series AS (' || CASE WHEN len(group_by) > 0 THEN 'PARTITION BY ' ELSE '' END
    || _bq_comma_list(list_transform(group_by, lambda _key: _bq_identifier(_key)))
    || ' ORDER BY _bq_order_by NULLS LAST)';

-- SQL for the rows, and for whether there is a tie or a gap within max_lag rows of each. Looking back at each row needs
-- only
-- one sort. For a large max_lag it is faster to mark the ties and gaps first, and sort again.
CREATE OR REPLACE MACRO _bq_lags_build_checks_sql(rows, max_lag, has_max_gap, series) AS
    CASE WHEN max_lag <= 24
        THEN {
            'rows': rows,
            'tie': list_aggregate(
                list_transform(range(-1, max_lag + 1), lambda _lag: _bq_lags_build_tie_sql(_lag)), 'string_agg', ' OR '
            ),
            'gap': list_aggregate(list_transform(range(max_lag), lambda _lag: _bq_lags_build_gap_sql(_lag)),
                'string_agg', ' OR ')
        }
        ELSE {
            'rows': format(
                '(SELECT *, {} OR {} AS _bq_is_tied, {} AS _bq_follows_gap FROM {}{})', _bq_lags_build_tie_sql(-1),
                    _bq_lags_build_tie_sql(0),
                CASE WHEN has_max_gap THEN _bq_lags_build_gap_sql(0) ELSE 'false' END, rows, series
            ),
            'tie': format('bool_or(_bq_is_tied) OVER (_bq_series ROWS {} PRECEDING)', max_lag),
            'gap': format('bool_or(_bq_follows_gap) OVER (_bq_series ROWS {} PRECEDING)', max_lag - 1)
        }
    END;

-- Adds _bq_lags, the values that many rows back, and _bq_note, which says why they cannot be used.
CREATE OR REPLACE MACRO _bq_lags_add_columns(caller, rows, steps, max_gap, group_by) AS TABLE
    WITH _bq_lags_timed AS (
        SELECT
            *, _bq_check(
                caller, max_gap, _bq_order_by + max_gap > _bq_order_by, 'max_gap must be positive'
            ) AS _bq_max_gap
        FROM query_table(rows)
    )
    FROM query(list_transform(
        [_bq_lags_build_checks_sql(
            CASE WHEN max_gap IS NULL THEN rows ELSE '_bq_lags_timed' END, steps[-1], max_gap IS NOT NULL,
            _bq_lags_build_window_sql(group_by::VARCHAR[])
        )],
        lambda _checks: concat(
            'SELECT *, [', _bq_comma_list(list_transform(steps,
                lambda _step: _bq_lags_build_lag_sql('_bq_value', _step))),
            '] AS _bq_lags, CASE WHEN _bq_order_by IS NULL THEN ''order_by is NULL''',
            ' WHEN ', _checks['tie'], ' THEN ''rows tie on order_by: aggregate them, or add to group_by''',
            ' WHEN ', _bq_lags_build_lag_sql('_bq_order_by', steps[-1]), ' IS NULL THEN ''too few earlier rows''',
            CASE WHEN max_gap IS NOT NULL
                THEN ' WHEN ' || _checks['gap'] || ' THEN ''a gap is longer than max_gap'''
            END,
            ' END AS _bq_note FROM ', _checks['rows'], _bq_lags_build_window_sql(group_by::VARCHAR[])
        )
    )[1]);

-- The relative change from the row before: (value - previous) / previous.
-- lag := 12 compares with 12 rows before. Rows are neighbours however far apart they are, unless max_gap, an INTERVAL
-- or a number, limits that. The change is NULL, with a note, after a zero, a NULL or a longer gap, and around rows
-- that tie on order_by.
-- Returns: the rows, plus change and note.
-- Example: FROM pct_change('air_passengers', 'passengers', 'month')
CREATE OR REPLACE MACRO pct_change(
    source, value, order_by, lag := 1, max_gap := NULL, group_by := [], prefix := ''
) AS TABLE
    WITH _bq_lags_rows AS (
        FROM query(_bq_rows_sql(
            'pct_change', source, group_by,
                _bq_features_check_roles('pct_change', MAP {'value': value, 'order_by': order_by})
        ))
        WHERE _bq_features_check_number('pct_change', 'value', value, typeof(_bq_value))
    ),
    _bq_lags_pairs AS (
        SELECT *, _bq_to_finite(_bq_value) AS _bq_current, _bq_to_finite(_bq_lags[1]) AS _bq_previous
        FROM _bq_lags_add_columns(
            'pct_change', '_bq_lags_rows', [_bq_check_integer('pct_change', 'lag', lag, 1, 1000)], max_gap, group_by
        )
    ),
    _bq_lags_result AS (
        SELECT *, {
            'change': CASE
                WHEN _bq_note IS NULL THEN _bq_to_finite((_bq_current - _bq_previous) / nullif(_bq_previous, 0))
            END,
            'note': coalesce(_bq_note, CASE
                WHEN _bq_current IS NULL OR _bq_previous IS NULL THEN 'a value is missing'
                WHEN _bq_previous = 0 THEN 'the previous value is zero'
            END)
        } AS _bq_added
        FROM _bq_lags_pairs
    )
    FROM _bq_per_row('pct_change', '_bq_lags_result', ['change', 'note'], prefix);

-- Each row's value with those before it, as one list: the usual input of a forecasting model.
-- dimension is the length of the list, and delay the number of rows between its entries. NULL values stay in it.
-- The list is NULL, with a note, where it would extend past the first row, across a gap longer than max_gap, or
-- into rows that tie on order_by.
-- Returns: the rows, plus lags, newest first, and note.
-- Example: FROM lag_embed('air_passengers', 'passengers', 'month', 3)
CREATE OR REPLACE MACRO lag_embed(
    source, value, order_by, dimension, delay := 1, max_gap := NULL, group_by := [], prefix := ''
) AS TABLE
    WITH _bq_lags_rows AS (
        SELECT * REPLACE (CASE
            WHEN typeof(_bq_value) NOT IN ('DOUBLE', 'FLOAT') OR _bq_to_finite(_bq_value) IS NOT NULL
            THEN _bq_value
        END AS _bq_value)
        FROM query(_bq_rows_sql(
            'lag_embed', source, group_by,
                _bq_features_check_roles('lag_embed', MAP {'value': value, 'order_by': order_by})
        ))
    ),
    _bq_lags_result AS (
        SELECT *, {'lags': CASE WHEN _bq_note IS NULL THEN _bq_lags END, 'note': _bq_note} AS _bq_added
        FROM _bq_lags_add_columns('lag_embed', '_bq_lags_rows', generate_series(
            0,
            _bq_check_integer(
                'lag_embed', '(dimension - 1) * delay',
                (_bq_check_integer('lag_embed', 'dimension', dimension, 1, 1000) - 1) * delay, 0, 1000
            ),
            _bq_check_integer('lag_embed', 'delay', delay, 1, 1000)
        ), max_gap, group_by)
    )
    FROM _bq_per_row('lag_embed', '_bq_lags_result', ['lags', 'note'], prefix);
