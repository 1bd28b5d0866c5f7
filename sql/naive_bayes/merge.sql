-- One row, with the first difference between two loaded models that prevents a merge; NULL if there is none.
-- stacked has the rows of both, with _bq_side 1 and 2.
CREATE OR REPLACE MACRO _bq_nb_find_conflict(first_model, second_model, stacked, group_by) AS TABLE
    WITH _bq_nb_key_columns AS (
        SELECT
            coalesce(list(a.column_name) FILTER (a.column_name NOT IN ('_bq_all', 'class_label')), []) AS first_keys,
            coalesce(list(b.column_name) FILTER (b.column_name NOT IN ('_bq_all', 'class_label')), []) AS second_keys,
            bool_and(_bq_check_key_types('nb_merge', a.column_name, a.column_type, b.column_type)) AS is_checked
        FROM query('FROM (DESCRIBE SELECT unnest(_bq_key), class_label FROM ' || first_model || ')') AS a
        FULL JOIN query('FROM (DESCRIBE SELECT unnest(_bq_key), class_label FROM ' || second_model || ')') AS b
            ON lower(a.column_name) = lower(b.column_name)
    ),
    _bq_nb_labelled AS (FROM query_table(stacked) WHERE class_label IS NOT NULL)
    SELECT coalesce(
        (
            SELECT 'the keys ' || first_keys::VARCHAR || ' and ' || second_keys::VARCHAR
                || coalesce(', for group_by ' || group_by::VARCHAR, '')
            FROM _bq_nb_key_columns
            WHERE NOT is_checked OR list_sort(_bq_lower(first_keys)) <> list_sort(_bq_lower(second_keys))
                OR list_sort(_bq_lower(first_keys)) <> list_sort(_bq_lower(group_by))
        ),
        (
            SELECT min(description) FROM (
                SELECT min(feature) || ' as ' || replace(distribution, 'prior', 'the label')
                || ' in only one' AS description
                FROM _bq_nb_labelled
                GROUP BY lower(feature), distribution
                HAVING count(DISTINCT _bq_side) < (SELECT count(DISTINCT _bq_side) FROM _bq_nb_labelled)
            )
        ),
        (
            SELECT 'laplace ' || min(laplace) || ' and ' || max(laplace) FROM query_table(stacked)
            HAVING min(laplace) < max(laplace)
        ),
        (
            SELECT 'different class_priors' FROM _bq_nb_labelled WHERE distribution = 'prior'
            HAVING count(fixed_prior) NOT IN (0, count(*))
                OR count(DISTINCT (class_label, fixed_prior)) > count(DISTINCT class_label)
        )
    ) AS conflict;

-- Returns the model of two models' data together, as if nb_fit had read both.
-- Both must come from the same label, features and options. Groups, classes, levels and words may differ, and are
-- matched by value. The keys are read from the models, so group_by is needed only to check them.
-- Returns: a model, as from nb_fit.
-- Example: WITH early AS (FROM penguins WHERE year < 2009), late AS (FROM penguins WHERE year = 2009),
--   old AS (FROM nb_fit('early', 'species', features := ['island'])),
--   new AS (FROM nb_fit('late', 'species', features := ['island']))
--   FROM nb_merge('old', 'new')
CREATE OR REPLACE MACRO nb_merge(model, other, group_by := NULL) AS TABLE
    WITH _bq_nb_first AS MATERIALIZED (FROM query(_bq_nb_build_model_query('nb_merge', model, NULL))),
    _bq_nb_second AS MATERIALIZED (FROM query(_bq_nb_build_model_query('nb_merge', other, NULL))),
    _bq_nb_stacked AS MATERIALIZED (
        SELECT *, 1 AS _bq_side FROM _bq_nb_first UNION ALL SELECT *, 2 FROM _bq_nb_second
    ),
    _bq_nb_conflict AS MATERIALIZED (
        FROM _bq_nb_find_conflict('_bq_nb_first', '_bq_nb_second', '_bq_nb_stacked', group_by)
    ),
    -- A feature takes its name and type from the first model in which it has levels.
    _bq_nb_merged_features AS (
        SELECT
            lower(feature) AS folded_name, min(feature) AS merged_name,
            arg_min(feature_type, _bq_side + 2 * (feature_level IS NULL)::INTEGER) AS merged_type
        FROM _bq_nb_stacked GROUP BY folded_name
    ),
    _bq_nb_aligned AS (
        SELECT
            _bq_key, class_label, merged_name AS feature, merged_type AS feature_type, distribution, false AS is_auto,
            CASE WHEN s.feature_level IS NULL OR s.feature_type IS NOT DISTINCT FROM merged_type THEN s.feature_level
                ELSE _bq_convert_level('nb_merge', merged_name, s.feature_level, s.feature_type, merged_type)
            END AS feature_level,
            n, CASE WHEN n > 0 THEN mean END AS mean, sum_squares
        FROM _bq_nb_stacked AS s
        JOIN _bq_nb_merged_features ON folded_name = lower(s.feature)
        WHERE (
            SELECT CASE WHEN conflict IS NULL THEN true ELSE error(
                'nb_merge: the models must have the same keys, label, features and options; got ' || conflict
                || '. Fit both with the same arguments.'
            ) END
            FROM _bq_nb_conflict
        )
    ),
    _bq_nb_statistics AS (FROM _bq_nb_merge_statistics('_bq_nb_aligned')),
    _bq_nb_fitted AS (
        FROM _bq_nb_estimate_parameters(
            'nb_merge', '_bq_nb_statistics', (SELECT min(laplace) FROM _bq_nb_stacked),
            (
                SELECT map_from_entries(list(DISTINCT (class_label::VARCHAR, fixed_prior)))
                FROM _bq_nb_stacked, _bq_nb_conflict WHERE fixed_prior IS NOT NULL AND conflict IS NULL
            )
        )
    )
    SELECT * EXCLUDE (_bq_all) FROM _bq_nb_format_model('nb_merge', '_bq_nb_fitted', ['_bq_all']);
