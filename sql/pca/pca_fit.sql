-- Aggregate: pca.moments(ANY) -> DOUBLE[]

-- Kernel: pca.decomposition.decompose -> STRUCT(n BIGINT, n_missing BIGINT,
--   center DOUBLE[], scale DOUBLE[], sd DOUBLE[], proportion DOUBLE[], loadings DOUBLE[], note VARCHAR)

CREATE OR REPLACE MACRO _bq_pca_build_source_query(source, features, group_by, exclude) AS
    _bq_rows_sql('pca_fit', source, group_by, MAP {}, _bq_check_exclude('pca_fit', exclude, features));

-- _bq_key, and _bq_features, a STRUCT of DOUBLEs.
CREATE OR REPLACE MACRO _bq_pca_pack_features(rows, features, group_by) AS TABLE
    SELECT _bq_key, struct_pack(UNPACK(COLUMNS(* EXCLUDE (_bq_key)))) AS _bq_features
    FROM (
        SELECT _bq_key, TRY_CAST(COLUMNS(* EXCLUDE (_bq_key)) AS DOUBLE)
        FROM _bq_features_pick('pca_fit', rows, features, group_by)
    );

-- The model, from moments, which has _bq_key and _bq_state. Only the column names and types of rows are read.
CREATE OR REPLACE MACRO _bq_pca_build_model(rows, moments, features, components, scale, group_by) AS TABLE
    WITH _bq_pca_selected AS NOT MATERIALIZED (FROM _bq_features_pick('pca_fit', rows, features, group_by)),
    _bq_pca_schema AS MATERIALIZED (
        FROM _bq_features_describe('pca_fit', '_bq_pca_selected', 5000)
        WHERE _bq_features_check_numeric('pca_fit', _bq_names, _bq_types)
    ),
    _bq_pca_fits AS MATERIALIZED (
        SELECT _bq_key, _bq_names, _py_pca_decomposition_decompose(
            _bq_state,
            _bq_check_integer('pca_fit', 'components', coalesce(components, len(_bq_names)), 1, 5000),
            _bq_check('pca_fit', scale, scale IS NOT NULL, 'scale must be true or false')::BOOLEAN::BIGINT
        ) AS _bq_fit
        FROM query_table(moments), _bq_pca_schema
    ),
    _bq_pca_loadings AS (
        SELECT *, unnest(_bq_fit['loadings']) AS loading, unnest(range(len(_bq_fit['loadings']))) AS _bq_index
        FROM _bq_pca_fits
    ),
    _bq_pca_model AS (
        SELECT
            _bq_key,
            (_bq_index // len(_bq_names) + 1)::INTEGER AS component,
            _bq_names[_bq_index % len(_bq_names) + 1] AS feature,
            loading,
            _bq_fit['sd'][component] AS sd,
            _bq_fit['proportion'][component] AS proportion,
            _bq_fit['center'][_bq_index % len(_bq_names) + 1] AS center,
            _bq_fit['scale'][_bq_index % len(_bq_names) + 1] AS "scale",
            _bq_fit['n'] AS n, _bq_fit['n_missing'] AS n_missing, _bq_fit['note'] AS note, 1 AS format_version
        FROM _bq_pca_loadings
    )
    FROM _bq_per_group('pca_fit', '_bq_pca_model', group_by);

CREATE OR REPLACE MACRO _bq_pca_reduce(source, features, group_by, exclude) AS TABLE
    WITH _bq_pca_rows AS NOT MATERIALIZED (FROM query(_bq_pca_build_source_query(source, features, group_by, exclude)))
    SELECT _bq_key, _py_pca_moments_state(_bq_features) AS _bq_state
    FROM _bq_pca_pack_features('_bq_pca_rows', features, group_by) GROUP BY _bq_key;

CREATE OR REPLACE MACRO _bq_pca_finish(source, states, features, components, scale, group_by, exclude) AS TABLE
    WITH _bq_pca_rows AS NOT MATERIALIZED (FROM query(_bq_pca_build_source_query(source, features, group_by, exclude))),
    _bq_pca_moments AS (
        SELECT _bq_key, _py_pca_moments_merge(_bq_state) AS _bq_state FROM query_table(states) GROUP BY _bq_key
    )
    FROM _bq_pca_build_model('_bq_pca_rows', '_bq_pca_moments', features, components, scale, group_by);

-- Principal components of numeric columns: the orthogonal directions of greatest variance.
-- It reads the rows once, in bounded memory, and skips any with a NULL or non-finite feature. components keeps only
-- the first few. scale := true divides each feature by its standard deviation first; use it when units differ.
-- Variances have divisor n, as in R's princomp. The largest loading of each component is positive.
-- Returns: the model, a row for each component and feature: component, feature, loading, sd and proportion (of the
--   total variance) of the component, center and scale of the feature, n, n_missing, note, format_version.
-- Example: FROM pca_fit('trees', components := 2, scale := true)
-- Stages:
--   reduce states = _bq_pca_reduce
--   finish _bq_pca_finish
CREATE OR REPLACE MACRO pca_fit(
    source, features := NULL, components := NULL, scale := false, group_by := [], exclude := []
) AS TABLE
    WITH _bq_pca_rows AS NOT MATERIALIZED (FROM query(_bq_pca_build_source_query(source, features, group_by, exclude))),
    _bq_pca_moments AS (
        SELECT _bq_key, _py_pca_moments(_bq_features) AS _bq_state
        FROM _bq_pca_pack_features('_bq_pca_rows', features, group_by) GROUP BY _bq_key
    )
    FROM _bq_pca_build_model('_bq_pca_rows', '_bq_pca_moments', features, components, scale, group_by);
