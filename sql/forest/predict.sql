-- Loads a forest and scores rows with it, for blb_predict.

-- Kernel: forest.packing.pack_forests -> BLOB

-- Scalar: forest.scoring.score_rows(BLOB, ANY) -> STRUCT(estimate DOUBLE, lower DOUBLE, upper DOUBLE,
--   predicted VARCHAR, predicted_probability DOUBLE, probabilities MAP(VARCHAR, DOUBLE),
--   intervals MAP(VARCHAR, STRUCT(lower DOUBLE, upper DOUBLE)), note VARCHAR)

-- A forest's columns, for _bq_build_model_query. Format 1 has no tree_count, leaf_units or feature_types.
-- Its factors were text, enums or booleans, and only a boolean has just the levels false and true.
CREATE OR REPLACE MACRO _bq_forest_columns() AS
    list_transform(
        [
            ['subset', 'INTEGER'], ['tree', 'INTEGER'], ['classes', 'VARCHAR[]'], ['features', 'VARCHAR[]'],
            ['levels', 'VARCHAR[][]'], ['split_feature', 'SMALLINT[]'], ['threshold', 'DOUBLE[]'],
            ['right_child', 'INTEGER[]'], ['unknown_goes_left', 'BOOLEAN[]'], ['leaf_shares', 'FLOAT[]'],
            ['out_of_bag', 'BLOB'], ['units', 'INTEGER'], ['tree_count', 'INTEGER', 'NULL'],
            ['leaf_units', 'INTEGER[]', 'NULL'],
            [
                'feature_types', 'VARCHAR[]',
                'CASE WHEN family = ''forest'' THEN list_transform(TRY(_bq_stored.levels::VARCHAR[][]), '
                || 'lambda _levels: CASE WHEN len(_levels) = 0 THEN ''DOUBLE'' '
                || 'WHEN list_has_all([''false'', ''true''], _levels) THEN ''BOOLEAN'' ELSE ''VARCHAR'' END) END'
            ]
        ],
        lambda _column: {
            'name': CASE _column[1] WHEN 'levels' THEN 'forest_levels' ELSE _column[1] END,
            'type': _column[2],
            'when': 'family = ''forest''' || CASE WHEN _column[3] IS NULL THEN '' ELSE ' AND format_version >= 2' END,
            'default': _column[3],
            'optional': NULL::BOOLEAN,
            'stored_as': _column[1]
        }
    );

-- SQL for an aggregate over a group's rows: whether every subset has every tree, once. NULL where there is no tree.
CREATE OR REPLACE MACRO _bq_forest_is_complete() AS
    'CASE WHEN count(tree) > 0 THEN count(*) = max(subset)::BIGINT * max(tree)'
    || ' AND count(*) = count(DISTINCT (subset, tree)) AND count(*) = coalesce(max(tree_count), count(*)) END';

-- _bq_key and _bq_forest, a BLOB for _bq_forest_score, for each group of the loaded model that has trees.
-- source_schema names a relation of one row: _bq_names and _bq_types, of the columns of the rows to score.
CREATE OR REPLACE MACRO _bq_forest_pack(model, source_schema, level) AS TABLE
    WITH _bq_forest_groups AS (
        SELECT
            _bq_key, any_value(_bq_model.level) AS _bq_level, any_value(classes) AS _bq_classes,
            any_value(list_zip(features, feature_types, forest_levels)) FILTER (tree = 1) AS _bq_features,
            list(struct_pack(
                subset, tree, split_feature, threshold, right_child, unknown_goes_left, leaf_shares, leaf_units,
                out_of_bag, units
            )) AS _bq_trees
        FROM query_table(model) AS _bq_model WHERE tree IS NOT NULL GROUP BY _bq_key
    )
    SELECT _bq_key, _py_forest_packing_pack_forests(
        _bq_trees, _bq_classes,
        list_transform(
            list_transform(_bq_features, lambda _feature: {
                'name': _feature[1], 'type': _feature[2], 'levels': _feature[3],
                'position': list_position(_bq_lower(_bq_names), lower(_feature[1]))
            }),
            lambda _feature: {
                'name': _feature['name'],
                'position': CASE
                    WHEN len(_feature['levels']) = 0
                        AND _bq_get_type_family(_bq_types[_feature['position']]) <> 'number'
                    THEN _bq_raise_type_mismatch(
                        'blb_predict', _feature['name'], _feature['type'], _bq_types[_feature['position']]
                    )
                    ELSE _feature['position']
                END,
                'codes': list_transform(_feature['levels'], lambda _stored: _bq_predict_encode_model_level(
                    _feature['name'], _stored, _feature['type'], _bq_types[_feature['position']]
                ))
            }
        ),
        _bq_names, coalesce(level, _bq_level)::DOUBLE
    ) AS _bq_forest
    FROM _bq_forest_groups, query_table(source_schema);

-- The forest's prediction for row, a STRUCT of the source's columns as DOUBLEs. Every field is NULL if forest is.
CREATE OR REPLACE MACRO _bq_forest_score(forest, row) AS _py_forest_scoring_score_rows(forest, row);
