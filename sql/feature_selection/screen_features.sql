-- Kernel: feature_selection.screening.screen_features -> STRUCT(keep BOOLEAN, note VARCHAR)[]

-- Whether to keep each column as a feature, decided without a label.
-- It rejects a column that is constant, one that looks like an identifier, and a number whose correlation with an
-- earlier kept one exceeds max_correlation in size. Of two redundant columns the first stays, so list features in
-- order of preference.
-- Returns: feature, keep, note (the reason).
-- Example: FROM screen_features('planes')
CREATE OR REPLACE MACRO screen_features(
    source, max_correlation := 0.95, features := NULL, group_by := [], exclude := []
) AS TABLE
    WITH _bq_screen_rows AS NOT MATERIALIZED (
        FROM query(_bq_rows_sql(
            'screen_features', source, group_by, MAP {}, _bq_check_exclude('screen_features', exclude, features)
        ))
    ),
    _bq_screen_picked AS NOT MATERIALIZED (
        FROM _bq_features_pick('screen_features', '_bq_screen_rows', features, group_by)
    ),
    _bq_screen_schema AS MATERIALIZED (FROM _bq_features_describe('screen_features', '_bq_screen_picked', 5000)),
    _bq_screen_encoded AS (SELECT _bq_key, _bq_features_encode(COLUMNS(* EXCLUDE (_bq_key))) FROM _bq_screen_picked),
    _bq_screen_result AS (
        SELECT _bq_key, unnest(_bq_names) AS feature, unnest(_py_feature_selection_screening_screen_features(
            _bq_columns, _bq_features_get_kinds(_bq_types), _bq_names,
            _bq_check(
                'screen_features', max_correlation, (max_correlation BETWEEN 0 AND 1) IS TRUE,
                'max_correlation must be between 0 and 1', 'For 95%, pass 0.95.'
            )::DOUBLE,
            current_setting('threads')
        ), recursive := true)
        FROM _bq_features_gather('_bq_screen_encoded'), _bq_screen_schema
    )
    FROM _bq_per_group('screen_features', '_bq_screen_result', group_by);
