-- Scalar: pca.projection.pack_model(DOUBLE[]) -> BLOB

-- Scalar: pca.projection.write_scores(ANY, BLOB) -> DOUBLE[]

-- SQL that loads a pca_fit model. A group is complete if its components run from 1, each lists every feature once, and
-- the loadings have unit length on average, which they lose with a feature's rows. A group with no fit passes.
CREATE OR REPLACE MACRO _bq_pca_build_model_query(model, group_by, source) AS
    _bq_build_model_query(
        'pca_transform', model, group_by, 'pca_fit', 1,
        [
            {'name': 'component', 'type': 'INTEGER'}, {'name': 'feature', 'type': 'VARCHAR'},
            {'name': 'loading', 'type': 'DOUBLE'}, {'name': 'center', 'type': 'DOUBLE'},
            {'name': 'scale', 'type': 'DOUBLE'}
        ],
        is_complete := 'count(*) = max(component) * count(DISTINCT feature)'
            || ' AND count(*) = count(DISTINCT (component, feature))'
            || ' AND abs(sum(loading * loading) / max(component) - 1) < 1e-8',
        source := source
    );

-- A column as a DOUBLE. NaN stands for NULL, which list_dot_product rejects, and for any column that is not numeric.
CREATE OR REPLACE MACRO _bq_pca_to_double(x DOUBLE) AS coalesce(x::DOUBLE, 'NaN'),
    (x BOOLEAN) AS coalesce(x::DOUBLE, 'NaN'),
    (x) AS 'NaN'::DOUBLE;

-- The position of the model's feature among the source's columns.
CREATE OR REPLACE MACRO _bq_pca_find_column(feature, names, types, lower_names) AS
    list_transform([list_position(lower_names, lower(feature))], lambda _position: CASE
        WHEN _position IS NULL THEN error(
            'pca_transform: the source must have every feature of the model; it lacks ' || _bq_literal(feature)
            || '. The nearest name is ' || _bq_literal(_bq_find_nearest(feature, names)) || '.'
        )
        WHEN _bq_features_check_number('pca_transform', 'a feature', feature, types[_position]) THEN _position
    END)[1];

-- A group's model, in the form that _bq_pca_score_rows reads.
CREATE OR REPLACE MACRO _bq_pca_pack_model(positions, axes) AS {'positions': positions, 'axes': axes};

CREATE OR REPLACE TEMP MACRO _bq_pca_pack_model(positions, axes) AS
    _py_pca_projection_pack_model(list_concat(
        [len(positions)], positions, flatten(list_transform(axes, lambda _axis: [_axis['origin']] || _axis['weights']))
    ));

-- rows, which has _bq_model and a _bq_number_ column for each of the source's, with _bq_scores.
CREATE OR REPLACE MACRO _bq_pca_score_rows(rows) AS TABLE
    SELECT *, CASE WHEN isfinite(_bq_sums[1]) THEN _bq_sums END AS _bq_scores
    FROM (
        SELECT *, list_transform(
            _bq_model['axes'], lambda _axis: list_dot_product(_axis['weights'], _bq_x) - _axis['origin']
        ) AS _bq_sums
        FROM (
            SELECT *, list_select(_bq_numbers, _bq_model['positions']) AS _bq_x
            FROM (SELECT *, [UNPACK(COLUMNS('^_bq_number_'))] AS _bq_numbers FROM query_table(rows))
        )
    );

CREATE OR REPLACE TEMP MACRO _bq_pca_score_rows(rows) AS TABLE
    SELECT *, _py_pca_projection_write_scores(row(UNPACK(COLUMNS('^_bq_number_'))), _bq_model) AS _bq_scores
    FROM query_table(rows);

-- Each row's scores on the principal components of a pca_fit model.
-- Features are matched by name. Pass the group_by that the model was fitted with.
-- Returns: the rows, plus scores, a DOUBLE[] with the first component first. It is NULL where a feature is NULL or
--   not finite, or the row's group has no model.
-- Example: WITH model AS (
--     FROM (VALUES (1, 'Girth', 0.6, 13, 1, 1), (1, 'Height', 0.8, 76, 1, 1))
--       AS saved(component, feature, loading, center, scale, format_version)
--   )
--   FROM pca_transform('trees', 'model')
CREATE OR REPLACE MACRO pca_transform(source, model, group_by := [], prefix := '') AS TABLE
    WITH _bq_pca_rows AS NOT MATERIALIZED (FROM query(_bq_rows_sql('pca_transform', source, group_by))),
    _bq_pca_model AS MATERIALIZED (FROM query(_bq_pca_build_model_query(model, group_by, source))),
    _bq_pca_columns AS (
        SELECT *, _bq_lower(_bq_names) AS _bq_lower_names
        FROM _bq_features_describe('pca_transform', '_bq_pca_rows', 1000000)
    ),
    _bq_pca_positions AS (
        SELECT feature, _bq_pca_find_column(feature, _bq_names, _bq_types, _bq_lower_names) AS position
        FROM (SELECT DISTINCT feature FROM _bq_pca_model), _bq_pca_columns
    ),
    _bq_pca_axes AS (
        SELECT
            _bq_key, component, list(position ORDER BY position) AS positions,
            {'weights': list(loading / "scale" ORDER BY position), 'origin': fsum(loading / "scale" * center)} AS axis
        FROM _bq_pca_model JOIN _bq_pca_positions USING (feature)
        WHERE loading IS NOT NULL
        GROUP BY _bq_key, component
    ),
    _bq_pca_groups AS (
        SELECT _bq_key, _bq_pca_pack_model(any_value(positions), list(axis ORDER BY component)) AS _bq_model
        FROM _bq_pca_axes GROUP BY _bq_key
    ),
    _bq_pca_numbers AS (
        SELECT *, _bq_pca_to_double(COLUMNS(* EXCLUDE (_bq_key))) AS '_bq_number_\0' FROM _bq_pca_rows
    ),
    _bq_pca_joined AS (FROM _bq_join_per_group('_bq_pca_numbers', '_bq_pca_groups', group_by)),
    _bq_pca_result AS (SELECT *, {'scores': _bq_scores} AS _bq_added FROM _bq_pca_score_rows('_bq_pca_joined'))
    FROM _bq_per_row('pca_transform', '_bq_pca_result', ['scores'], prefix);
