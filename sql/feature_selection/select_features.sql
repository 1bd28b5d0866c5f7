-- Kernel: feature_selection.forward_selection.select_features -> STRUCT(
--   step BIGINT, position BIGINT, log_loss DOUBLE, gain DOUBLE, note VARCHAR)[]

-- Features chosen one at a time, each the one that most lowers the cross-validated log loss of naive Bayes.
-- It stops at max_features, or when the best gain could be chance or is under a thousandth of the loss with no
-- features. folds, cluster, key, seed, laplace and categorical are those of nb_cross_validate. A group with more than
-- sample_size labeled rows is evaluated on a seeded sample. The losses are optimistically biased, so evaluate the
-- final model on other rows.
-- Returns: step, feature, log_loss (with the features so far), gain (its decrease), n, note. A group in which
--   nothing helps gets one row, with step 0 and a NULL feature.
-- Example: FROM select_features('penguins', 'species', max_features := 3)
CREATE OR REPLACE MACRO select_features(
    source, label, features := NULL, max_features := 50, folds := 5, laplace := 1, categorical := [],
    sample_size := 100000, seed := 0, key := NULL, cluster := NULL, group_by := [], exclude := []
) AS TABLE
    WITH _bq_select_rows AS NOT MATERIALIZED (
        FROM query(_bq_rows_sql('select_features', source, group_by, map_concat(
            _bq_features_check_roles('select_features', MAP {'label': label}),
            MAP {'id': key::VARCHAR, 'cluster': NULL::VARCHAR}
        ), _bq_check_exclude('select_features', list_filter(
            _bq_check_names('select_features', 'exclude', exclude),
            lambda _name: lower(_name) IS DISTINCT FROM lower(cluster::VARCHAR)
        ), features)))
    ),
    _bq_select_labeled AS NOT MATERIALIZED (FROM _bq_select_rows WHERE _bq_label IS NOT NULL),
    _bq_select_sample AS MATERIALIZED (
        SELECT COLUMNS(_bq_user_columns())
        FROM _bq_sample_mark_rows(
            'select_features', source, '_bq_select_labeled',
            _bq_check_integer('select_features', 'sample_size', sample_size, 2, 10000000),
            NULL, _bq_check_seed('select_features', seed), key, NULL, false, group_by
        )
        WHERE _bq_chosen
    ),
    _bq_select_evidence AS (
        SELECT
            _bq_key AS _bq_scored_key, any_value(_bq_held.features) AS _bq_names, count(*) AS _bq_n,
            list(actual::DOUBLE) AS _bq_actual, list(log_prior) AS _bq_priors, list(flatten(evidence)) AS _bq_evidence
        FROM _bq_nb_compute_held_out_evidence(
            'select_features', '_bq_select_sample', label,
            _bq_nb_build_plan(
                'select_features', label, [cluster, key] || _bq_check_names('select_features', 'group_by', group_by),
                features, [], categorical, [], [], [], []
            ),
            group_by, folds, cluster, key, seed, laplace
        ) AS _bq_held
        GROUP BY _bq_key
    ),
    _bq_select_steps AS (
        SELECT _bq_key, _bq_names, _bq_n, unnest(_py_feature_selection_forward_selection_select_features(
            _bq_actual, _bq_priors, _bq_evidence,
            _bq_check_integer('select_features', 'max_features', max_features, 1, 5000),
            current_setting('threads')
        )) AS _bq_step
        FROM (SELECT DISTINCT _bq_key FROM _bq_select_rows)
        LEFT JOIN _bq_select_evidence ON _bq_key IS NOT DISTINCT FROM _bq_scored_key
    ),
    _bq_select_result AS (
        SELECT
            _bq_key, _bq_step['step']::INTEGER AS step, _bq_names[_bq_step['position']] AS feature,
            _bq_step['log_loss'] AS log_loss, _bq_step['gain'] AS gain, coalesce(_bq_n, 0) AS n,
            _bq_step['note'] AS note
        FROM _bq_select_steps
        ORDER BY _bq_key, step
    )
    FROM _bq_per_group('select_features', '_bq_select_result', group_by);
