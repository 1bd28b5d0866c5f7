-- Random forests on little subsets.

-- Kernel: forest.subsets.partition_samples -> STRUCT(subset INTEGER, rows BIGINT, note VARCHAR, response VARCHAR,
--   classes VARCHAR[], features VARCHAR[], feature_types VARCHAR[], levels VARCHAR[][], seconds_per_tree DOUBLE,
--   "values" DOUBLE[], labels BIGINT[], units BIGINT[])[]

-- Kernel: forest.growth.grow_forests -> STRUCT(tree INTEGER, split_feature SMALLINT[], threshold DOUBLE[],
--   right_child INTEGER[], unknown_goes_left BOOLEAN[], leaf_shares FLOAT[], leaf_units INTEGER[], importance FLOAT[],
--   out_of_bag BLOB, units INTEGER)[]

-- The trees of each row of subsets. Tasks take about a fifth of a second, and a round holds a few for each thread.
-- DuckDB would send them all to one call, which Ctrl-C could not stop; between rounds it can.
CREATE OR REPLACE MACRO _bq_forest_trees(subsets, trees, min_leaf, options) AS TABLE
    WITH RECURSIVE
        _bq_forest_tasks AS MATERIALIZED (
            SELECT _bq_serial, _bq_first, least(_bq_batch, trees + 1 - _bq_first) AS _bq_count,
                floor(
                    sum(least(_bq_count * _bq_seconds, 0.4)) OVER (ORDER BY _bq_serial, _bq_first)
                    / options['threads'] / 1.5
                )::BIGINT AS _bq_round
            FROM (
                SELECT *, unnest(range(1, trees + 1, _bq_batch)) AS _bq_first
                FROM (
                    SELECT _bq_serial, _bq_subset['seconds_per_tree'] AS _bq_seconds,
                        ceil(trees / ceil(trees * _bq_seconds / 0.2))::BIGINT AS _bq_batch
                    FROM query_table(subsets) WHERE _bq_subset['note'] IS NULL
                )
            )
        ),
        _bq_forest_rounds AS (
            SELECT -1::BIGINT AS _bq_round, NULL::BIGINT AS _bq_serial,
                any_value(_py_forest_growth_grow_forests(_bq_subset)[1]) AS _bq_tree -- NULL, of the right type
            FROM query_table(subsets) WHERE false
            UNION ALL
            SELECT _bq_round, _bq_serial,
                unnest(_py_forest_growth_grow_forests(_bq_subset, _bq_first, _bq_count, min_leaf, options))
            FROM query_table(subsets)
            JOIN (
                FROM _bq_forest_tasks WHERE _bq_round = (SELECT max(_bq_round) + 1 FROM _bq_forest_rounds)
            ) USING (_bq_serial)
        )
    SELECT _bq_serial, _bq_tree FROM _bq_forest_rounds WHERE _bq_round >= 0;

-- A random forest classifier on each of a few disjoint subsets of each group. Score it with blb_predict.
-- Each tree takes an ordinary bootstrap of its subset. A text column that looks like an identifier is rejected.
-- The formula is blb_lm's, without interactions, which trees find themselves. Rows with a NULL in a column used are
-- skipped. trees is the number for each subset; resamples is another name for it. min_leaf is the minimum number of
-- rows in a leaf. By default there are up to 10 subsets of about n^0.7 rows, from 2,200 to 11,000, and a group of under
-- 4,000 rows is one subset. cluster keeps related rows in one subset and resamples them together. key makes sampling a
-- large table cheap. level is blb_predict's default.
-- Returns: the model, one row for each tree: the keys, subset, tree, n, n_missing, subset_size, note, response,
--   classes, and then what blb_predict and forest_importance need.
-- Uses: _bq_forest_fit, _bq_forest_payload
-- Example: SELECT subset, count(*) AS tree_count, any_value(classes) AS classes
--   FROM blb_forest('iris', 'Species ~ .', trees := 50) GROUP BY subset
CREATE OR REPLACE MACRO blb_forest(
    source, formula, trees := 500, min_leaf := 1, group_by := [], cluster := NULL, key := NULL,
    level := 0.95, seed := 0, subsets := NULL, subset_size := NULL, resamples := NULL
) AS TABLE
    FROM query(_bq_build_formula_fit_query(
        'blb_forest', '_bq_forest', source, formula, group_by, key, cluster,
        _bq_blb_check_options('blb_forest', level, seed, subsets, subset_size, NULL),
        [
            _bq_check_optional_integer('blb_forest', 'trees', coalesce(resamples, trees, 500), 10, 5000),
            _bq_check_optional_integer('blb_forest', 'min_leaf', coalesce(min_leaf, 1), 1, 100000)
        ]::VARCHAR[]
    ));

CREATE OR REPLACE MACRO _bq_forest_payload(source) AS TABLE
    SELECT _bq_key, _bq_id, _bq_cluster, {
        'cluster': _bq_formula_unit(_bq_cluster),
        'levels': _bq_levels,
        'values': [UNPACK(COLUMNS('^_bq_(y|z[1-9_])'))]
    } AS _bq_row
    FROM (SELECT *, [UNPACK(COLUMNS('^_bq_level_of')::VARCHAR)] AS _bq_levels FROM query_table(source))
    WHERE _bq_complete;

-- Call it through _bq_build_formula_fit_query, which gives it _bq_formula_rows and _bq_forest_data.
CREATE OR REPLACE MACRO _bq_forest_fit(caller, formula, group_by, key, cluster, options, trees, min_leaf) AS TABLE
    WITH
        _bq_forest_subsets AS MATERIALIZED (
            SELECT row_number() OVER () AS _bq_serial, * FROM (
                SELECT _bq_counts.*, unnest(_py_forest_subsets_partition_samples(
                    formula::VARCHAR, (SELECT _bq_schema FROM query_table('_bq_formula_schema')), _bq_sample,
                    cluster IS NOT NULL, trees::BIGINT, options
                )) AS _bq_subset
                FROM (
                    SELECT _bq_key, count(*) FILTER (_bq_complete) AS _bq_n, count(*) - _bq_n AS _bq_n_missing
                    FROM query_table('_bq_formula_rows') GROUP BY _bq_key
                ) AS _bq_counts
                LEFT JOIN (
                    SELECT _bq_key, list(_bq_row) AS _bq_sample
                    FROM _bq_blb_draw(caller, '_bq_forest_data', key, NULL, options, 10, 2000, 10000) GROUP BY _bq_key
                ) AS _bq_drawn ON _bq_counts._bq_key IS NOT DISTINCT FROM _bq_drawn._bq_key
            )
        ),
        _bq_forest_model AS (
            SELECT _bq_key, _bq_number AS subset, _bq_tree['tree'] AS tree, _bq_n AS n, _bq_n_missing AS n_missing,
                _bq_size AS subset_size, _bq_note AS note, _bq_response AS response, _bq_classes AS classes,
                -- These can be long, so only the first tree of each subset has them.
                CASE WHEN _bq_tree['tree'] = 1 THEN _bq_features END AS features,
                CASE WHEN _bq_tree['tree'] = 1 THEN _bq_levels END AS levels,
                _bq_tree['split_feature'] AS split_feature, _bq_tree['threshold'] AS threshold,
                _bq_tree['right_child'] AS right_child, _bq_tree['unknown_goes_left'] AS unknown_goes_left,
                _bq_tree['leaf_shares'] AS leaf_shares, _bq_tree['importance'] AS importance,
                _bq_tree['out_of_bag'] AS out_of_bag, _bq_tree['units'] AS units, 'forest' AS family,
                options['level'] AS level, group_by::VARCHAR[] AS "group_by",
                CASE WHEN _bq_tree['tree'] = 1 THEN _bq_feature_types END AS feature_types,
                _bq_tree['leaf_units'] AS leaf_units,
                (_bq_subset_count * trees::BIGINT)::INTEGER AS tree_count, 2 AS format_version
            FROM (
                SELECT _bq_serial, _bq_key, _bq_n, _bq_n_missing, _bq_subset['subset'] AS _bq_number,
                    _bq_subset['rows'] AS _bq_size, _bq_subset['note'] AS _bq_note,
                    _bq_subset['response'] AS _bq_response, _bq_subset['classes'] AS _bq_classes,
                    _bq_subset['features'] AS _bq_features, _bq_subset['levels'] AS _bq_levels,
                    _bq_subset['feature_types'] AS _bq_feature_types,
                    count(_bq_subset['subset']) OVER (PARTITION BY _bq_key) AS _bq_subset_count
                FROM _bq_forest_subsets
            )
            LEFT JOIN _bq_forest_trees('_bq_forest_subsets', trees::BIGINT, min_leaf::BIGINT, options)
                USING (_bq_serial)
        )
    FROM _bq_per_group(caller, '_bq_forest_model', group_by);
