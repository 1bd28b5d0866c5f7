-- Kernel: feature_selection.scores.score_features -> STRUCT(score DOUBLE, n BIGINT, note VARCHAR)[]

CREATE OR REPLACE MACRO _bq_scores_check_method(method) AS
    _bq_check_choice(
        'feature_scores', 'method', method,
        ['info_gain', 'gain_ratio', 'gini', 'mdl', 'relief', 'relieff', 'correlation', 'mse', 'rrelieff']
    );

CREATE OR REPLACE MACRO _bq_scores_is_numeric_method(method) AS method IN ('correlation', 'mse', 'rrelieff');

-- The label's code, or an error that names the method for its kind.
CREATE OR REPLACE MACRO _bq_scores_encode_label(x, label, method) AS
    CASE
        WHEN _bq_scores_is_numeric_method(method) AND NOT _bq_features_is_numeric(typeof(x)) THEN error(format(
            'feature_scores: method ''{}'' needs a numeric label; got {} ({}). For classes, pass method := ''{}''.',
            method, label, typeof(x), CASE WHEN method = 'rrelieff' THEN 'relieff' ELSE 'info_gain' END
        ))
        WHEN NOT _bq_scores_is_numeric_method(method) AND _bq_features_is_numeric(typeof(x))
            AND _bq_to_finite(x) % 1 <> 0
        THEN error(format(
            'feature_scores: method ''{}'' needs classes as its label; got {} in {}.'
            || ' For numbers, pass method := ''{}''.',
            method, x::VARCHAR, label, CASE WHEN contains(method, 'relief') THEN 'rrelieff' ELSE 'mse' END
        ))
        WHEN _bq_scores_is_numeric_method(method) OR typeof(x) IN ('DOUBLE', 'FLOAT') THEN _bq_to_finite(x)
        ELSE _bq_features_hash_level(x)
    END;

-- A score of each feature as a predictor of a label, best first.
-- Higher is better, but for correlation, which keeps its sign.
-- For classes, method is info_gain, gain_ratio, gini, mdl, relief or relieff; for a numeric label, correlation, mse
-- (negated) or rrelieff. Numbers and times take their best split in two, and categories split by level. A row that
-- lacks a feature is left out of that feature's score. The Relief methods also find features that matter only
-- together. They compare each row with its nearest neighbors (by default 10, or fewer in a tiny group), within a
-- seeded sample of sample_size rows of each group; key, a unique column, makes that sample cheaper.
-- A category that looks like an identifier, or has too many levels for its rows, gets NULL and a note.
-- Returns: feature, score, n (the rows used), note.
-- Example: FROM feature_scores('iris', 'Species', method := 'gain_ratio')
CREATE OR REPLACE MACRO feature_scores(
    source, label, method := 'info_gain', features := NULL, neighbors := NULL, sample_size := 5000, seed := 0,
    key := NULL, group_by := [], exclude := []
) AS TABLE
    WITH _bq_scores_rows AS NOT MATERIALIZED (
        FROM query(_bq_rows_sql('feature_scores', source, group_by, map_concat(
            _bq_features_check_roles('feature_scores', MAP {'label': label}),
            MAP {'id': key::VARCHAR, 'cluster': NULL::VARCHAR}
        ), _bq_check_exclude('feature_scores', exclude, features)))
    ),
    _bq_scores_picked AS NOT MATERIALIZED (
        FROM _bq_features_pick(
            'feature_scores', '_bq_scores_rows', features,
            _bq_check_names('feature_scores', 'group_by', group_by) || [label, key]
        )
    ),
    _bq_scores_schema AS MATERIALIZED (FROM _bq_features_describe('feature_scores', '_bq_scores_picked', 5000)),
    _bq_scores_encoded AS NOT MATERIALIZED (
        SELECT
            _bq_key, _bq_id, _bq_cluster,
            _bq_scores_encode_label(_bq_label, label, _bq_scores_check_method(method)) AS _bq_target,
            _bq_features_encode(COLUMNS(* EXCLUDE (_bq_key, _bq_id, _bq_cluster, _bq_label)))
        FROM _bq_scores_picked
    ),
    -- The first rows can show that there are too many classes, before the columns are collected in memory.
    _bq_scores_first_classes AS (
        SELECT max(_bq_count) AS _bq_count FROM (
            SELECT count(DISTINCT _bq_target) AS _bq_count
            FROM (
                SELECT _bq_key, _bq_target FROM _bq_scores_encoded
                WHERE NOT _bq_scores_is_numeric_method(method) LIMIT 20000
            )
            GROUP BY _bq_key
        )
    ),
    _bq_scores_all AS (
        SELECT * EXCLUDE (_bq_id, _bq_cluster) FROM _bq_scores_encoded
        WHERE (
            SELECT CASE WHEN _bq_count > 1000 THEN error(format(
                'feature_scores: the label may have at most 1,000 classes; got {:,} or more.'
                || ' For numbers, pass method := ''mse''.', _bq_count
            )) ELSE true END
            FROM _bq_scores_first_classes
        )
    ),
    _bq_scores_labeled AS NOT MATERIALIZED (FROM _bq_scores_encoded WHERE _bq_target IS NOT NULL),
    _bq_scores_sample AS (
        SELECT _bq_key, _bq_target, COLUMNS(_bq_user_columns())
        FROM _bq_sample_mark_rows(
            'feature_scores', source, '_bq_scores_labeled',
            _bq_check_integer('feature_scores', 'sample_size', sample_size, 2, 50000),
            NULL, _bq_check_seed('feature_scores', seed), key, NULL, false, group_by
        )
        WHERE _bq_chosen
        -- A group with no label at all still gets its note.
        UNION ALL BY NAME SELECT DISTINCT _bq_key FROM _bq_scores_encoded WHERE _bq_target IS NULL
    ),
    _bq_scores_gathered AS (
        FROM _bq_features_gather(
            CASE WHEN contains(_bq_scores_check_method(method), 'relief')
                THEN '_bq_scores_sample' ELSE '_bq_scores_all' END
        )
    ),
    _bq_scores_result AS (
        SELECT _bq_key, unnest(_bq_names) AS feature, unnest(_py_feature_selection_scores_score_features(
            _bq_columns, _bq_features_get_kinds(_bq_types), method::VARCHAR,
            CASE
                WHEN neighbors IS NOT NULL THEN _bq_check_integer('feature_scores', 'neighbors', neighbors, 1, 1000)
            END,
            current_setting('threads')
        ), recursive := true)
        FROM _bq_scores_gathered, _bq_scores_schema
    ),
    _bq_scores_ranked AS (
        FROM _bq_scores_result
        ORDER BY
            _bq_key, round(CASE WHEN method = 'correlation' THEN abs(score) ELSE score END, 12) DESC NULLS LAST, feature
    )
    FROM _bq_per_group('feature_scores', '_bq_scores_ranked', group_by);
