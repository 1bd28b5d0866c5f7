-- The reduce stage: rows to statistics, which can be merged over batches and folds. Their columns are
--   _bq_key, class_label, feature, feature_type, distribution, is_auto, feature_level, n, mean, sum_squares.
-- There is a row for each class ('prior', whose feature is the label), for each class and numeric feature, and for each
-- class and level or word that occur together. n sums the weights, and sum_squares is about the mean. A feature with
-- no values has a row with n = 0.

-- SQL that selects the source's columns, _bq_key, _bq_label and _bq_weight, which is 1 if weight is NULL.
-- Uses: _bq_check
CREATE OR REPLACE MACRO _bq_nb_build_training_query(caller, source, label, weight, group_by) AS
    'SELECT * REPLACE (' || CASE WHEN weight IS NULL THEN '1::DOUBLE' ELSE
        '_bq_check(' || _bq_literal(caller) || ', _bq_weight::DOUBLE, _bq_weight::DOUBLE BETWEEN 0 AND 1e150, '
        || '''a weight must be a finite number, 0 or more'')'
    END || ' AS _bq_weight) FROM ('
    || _bq_rows_sql(caller, source, group_by, MAP {'label': _bq_nb_parse_label(caller, label), 'weight': weight})
    || ')';

-- The rows of the moment and count queries, joined to _bq_nb_list_features. The slots share one scan. DuckDB would keep
-- a copy of the rows for a reader that unnests, so cells and words scan their own columns. The plan is passed on as a
-- literal, because it is slow to bind.
-- Uses: _bq_nb_list_features
CREATE OR REPLACE MACRO _bq_nb_scan_rows(caller, relation, label, plan, is_weighted) AS TABLE
    FROM query(list_transform(_bq_nb_build_layout(plan), lambda _layout: format(
        'WITH _bq_nb_features AS MATERIALIZED (FROM _bq_nb_list_features({}, {}, {}, '
        || '{}::STRUCT(name VARCHAR, distribution VARCHAR)[])), '
        -- Without this join, each reader might get a scan of its own. MATERIALIZED would slow a single reader.
        || '_bq_nb_slots AS (SELECT {}, _bq_numbers{}, (SELECT 1 AS _bq_once)) '
        || 'FROM (SELECT NULL::VARCHAR AS feature_level WHERE false UNION ALL BY NAME {}) '
        || 'LEFT JOIN _bq_nb_features USING (feature_index)',
        _bq_literal(caller), _bq_literal(relation), _bq_literal(label), _bq_literal(_layout['plan']::VARCHAR),
        _bq_nb_build_slot_names(len(_layout['slots']) + _layout['may_overflow']::INTEGER),
        _bq_nb_build_from(relation, _layout, _bq_nb_build_number_column(_layout) || ' AS _bq_numbers'),
        list_aggregate(list_concat(
            [_bq_nb_build_moment_query(
                caller, relation, _layout, CASE WHEN is_weighted THEN '_bq_weight' ELSE 'true' END
            )],
            _bq_nb_build_level_queries(_layout, _bq_nb_build_count(is_weighted)),
            _bq_nb_build_level_cell_queries(relation, _layout, _bq_nb_build_count(is_weighted)),
            _bq_nb_build_word_queries(relation, _layout)
        ), 'string_agg', ' UNION ALL BY NAME ')
    ))[1]);

-- The statistics of a relation with the columns of _bq_nb_build_training_query. Rows of no weight are skipped.
CREATE OR REPLACE MACRO _bq_nb_reduce_rows(caller, relation, label, plan, is_weighted) AS TABLE
    WITH _bq_nb_weighted AS NOT MATERIALIZED (FROM query_table(relation) WHERE _bq_weight > 0)
    SELECT
        _bq_key, _bq_label AS class_label, feature, feature_type, distribution, is_auto, feature_level,
        CASE WHEN distribution IN ('categorical', 'text') AND feature_level IS NULL THEN 0 ELSE s.n END AS n, mean,
        CASE WHEN distribution = 'gaussian' THEN variance * s.n END AS sum_squares
    FROM _bq_nb_scan_rows(caller, '_bq_nb_weighted', _bq_nb_parse_label(caller, label), plan, is_weighted) AS s
    WHERE CASE
        WHEN feature IS NULL THEN error(caller || ': column names that start with _bq_ are reserved. Rename them.')
        WHEN has_negative AND distribution <> 'gaussian' THEN error(
            caller || ': a ' || distribution || ' feature cannot be negative; got a negative value in '
            || feature || '.'
        )
        ELSE true
    END;

-- The statistics, or an error if a feature that the user did not list has nearly as many levels as rows.
CREATE OR REPLACE MACRO _bq_nb_reject_identifiers(caller, statistics) AS TABLE
    FROM query_table(statistics)
    WHERE (
        SELECT coalesce(bool_and(CASE WHEN row_count >= 50 AND level_count > 0.95 * row_count THEN error(
            caller || ': ' || feature || ' looks like an identifier or free text, with ' || level_count || ' values in '
            || row_count::BIGINT || ' rows. Pass exclude := [' || _bq_literal(feature)
            || '], or list it in text or categorical.'
        ) ELSE true END), true)
        FROM (
            SELECT feature, count(DISTINCT feature_level) AS level_count, sum(n) AS row_count
            FROM query_table(statistics) WHERE is_auto AND distribution = 'categorical' GROUP BY feature
        )
    );

-- The sum of squares between parts, a list of {n, mean}.
CREATE OR REPLACE MACRO _bq_nb_sum_squares_between(parts, pooled_mean) AS
    list_sum(list_transform(parts, lambda _part: _part['n'] * (_part['mean'] - pooled_mean) ^ 2));

-- Merges the statistics that share a key, by the update of Chan, Golub and LeVeque.
CREATE OR REPLACE MACRO _bq_nb_merge_statistics(statistics) AS TABLE
    SELECT * EXCLUDE (within, parts), within + _bq_nb_sum_squares_between(parts, mean) AS sum_squares
    FROM (
        SELECT
            _bq_key, class_label, feature, feature_type, distribution, is_auto, feature_level, sum(part.n) AS n,
            fsum(part.n * part.mean) / nullif(sum(part.n), 0) AS mean, sum(part.sum_squares) AS within,
            list({'n': part.n, 'mean': part.mean}) FILTER (distribution = 'gaussian') AS parts
        FROM query_table(statistics) AS part
        GROUP BY ALL
    );
