-- Each feature's fraction of the decrease in Gini impurity over all of a forest's splits.
-- The measure favors features with many distinct values, and divides the decrease among correlated features.
-- Pass the group_by that the model was fitted with.
-- Returns: the keys, feature and score, highest first. Scores add up to 1, or are all 0 if no tree has a split.
-- Example: WITH model AS (
--     SELECT ['length', 'width'] AS features, [0.3, 0.1] AS importance, []::VARCHAR[] AS group_by, 1 AS format_version
--   ) FROM forest_importance('model')
CREATE OR REPLACE MACRO forest_importance(model, group_by := []) AS TABLE
    WITH
        _bq_importance_trees AS MATERIALIZED (
            FROM query(_bq_build_model_query(
                'forest_importance', model, group_by, 'blb_forest', 2,
                [
                    {'name': 'features', 'type': 'VARCHAR[]', 'optional': false},
                    {'name': 'importance', 'type': 'DOUBLE[]', 'optional': false},
                    {'name': 'group_by', 'type': 'VARCHAR[]', 'optional': false},
                    {'name': 'subset', 'type': 'INTEGER', 'optional': true},
                    {'name': 'tree', 'type': 'INTEGER', 'optional': true},
                    {'name': 'tree_count', 'type': 'INTEGER', 'optional': true}
                ],
                is_complete := _bq_forest_is_complete()
            ))
        ),
        _bq_importance_scores AS (
            SELECT _bq_totals._bq_key, _bq_features[_bq_position] AS feature,
                coalesce(_bq_total / nullif(sum(_bq_total) OVER (PARTITION BY _bq_totals._bq_key), 0), 0) AS score
            FROM (
                SELECT _bq_key, _bq_position, sum(_bq_decrease) AS _bq_total
                FROM (
                    SELECT _bq_key, unnest(importance) AS _bq_decrease,
                        generate_subscripts(importance, 1) AS _bq_position
                    FROM _bq_importance_trees
                )
                GROUP BY _bq_key, _bq_position
            ) AS _bq_totals
            JOIN (
                SELECT _bq_key, any_value(features) AS _bq_features FROM _bq_importance_trees GROUP BY _bq_key
            ) AS _bq_named ON _bq_totals._bq_key IS NOT DISTINCT FROM _bq_named._bq_key
            ORDER BY _bq_totals._bq_key, score DESC, feature
        )
    FROM _bq_per_group('forest_importance', '_bq_importance_scores', group_by);
