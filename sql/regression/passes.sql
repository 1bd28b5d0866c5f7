-- The passes of a regression over the rows of _bq_build_formula_query. udfs/regression/working_rows.py says what each
-- computes. A cell is a group's rows with one combination of factor levels: within it, every term is a single number.

-- Aggregate: regression.row_sums(ANY, BIGINT, BLOB, UBIGINT) -> STRUCT(totals BLOB, factor BLOB, sample BLOB)

-- The value of working_rows.Family.
CREATE OR REPLACE MACRO _bq_regression_encode_family(family) AS
    list_position(['gaussian', 'binomial', 'poisson'], family)::BIGINT;

-- A constant. A join whose condition folds to true costs a fraction of a hash join.
CREATE OR REPLACE MACRO _bq_regression_is_ungrouped(key) AS typeof(key) = 'STRUCT(_bq_all BOOLEAN)';

CREATE OR REPLACE MACRO _bq_regression_hash_cell(key, level_hash) AS (hash(_bq_hash(key), level_hash) >> 1)::BIGINT;

CREATE OR REPLACE MACRO _bq_regression_hash_cluster_pair(first, second) AS
    (hash(_bq_hash(first), 1, _bq_hash(second)) >> 1)::BIGINT;

CREATE OR REPLACE MACRO _bq_regression_check_cell_count(caller, cell_count) AS
    _bq_check(
        caller, cell_count, cell_count <= 500000, 'a group may have up to 500,000 combinations of factor levels',
        'Leave out identifiers, or absorb them in blb_lm: ''y ~ x | id''.'
    ) >= 0;

-- The first pass: a row for each cell, and for each group's incomplete rows. _bq_cluster_count is approximate.
CREATE OR REPLACE MACRO _bq_regression_sum_cells(caller, source, family, cluster_count) AS TABLE
    -- The first rows reveal an identifier before its cells fill the memory. With no factors this folds away.
    WITH _bq_regression_first_cells AS (
        SELECT count(DISTINCT _bq_level_hash) AS _bq_count
        FROM (FROM query_table(source) WHERE _bq_formula_has_factor(_bq_typed_row)
            AND _bq_complete LIMIT 1000000) GROUP BY _bq_key
    )
    SELECT _bq_key, _bq_is_present, _bq_complete, _bq_regression_hash_cell(_bq_key, _bq_cell_hash) AS _bq_cell,
        [UNPACK(_bq_format_level(COLUMNS('^_bq_level_of')))] AS _bq_levels, _bq_constants, _bq_cluster_count, _bq_sums,
        _bq_n
    FROM (
        SELECT _bq_key, _bq_is_present, _bq_complete, CASE WHEN _bq_complete THEN _bq_level_hash END AS _bq_cell_hash,
            count(*) AS _bq_n, first(COLUMNS('^_bq_level_of.*')) AS "\0", first(_bq_constants) AS _bq_constants,
            CASE cluster_count
                WHEN 0 THEN 0
                WHEN 1 THEN approx_count_distinct(_bq_formula_unit(_bq_cluster))
                ELSE approx_count_distinct(_bq_regression_hash_cluster_pair(_bq_cluster, _bq_second_cluster))
            END AS _bq_cluster_count,
            _py_regression_row_sums(
                struct_pack(UNPACK(COLUMNS('^_bq_z')), _bq_y, _bq_offset, _bq_row_weight),
                _bq_regression_encode_family(family), NULL::BLOB, 0::UBIGINT
            ) AS _bq_sums
        FROM query_table(source)
        WHERE (
            SELECT _bq_regression_check_cell_count(caller, coalesce(max(_bq_count), 0)) FROM _bq_regression_first_cells
        )
        GROUP BY 1, 2, 3, 4
    );

-- A later pass, over the groups whose search in the relation fits is, or is not yet, done. Returns _bq_key and
-- _bq_piece for each cell. With cluster_count 1 it returns them for each cluster in a cell; with 2, for each cluster of
-- the first column, of the second, and of both. The piece's unit is 4 * the cluster's hash + 0, 1 or 2.
CREATE OR REPLACE MACRO _bq_regression_sum_pieces(source, fits, is_done, family, cluster_count, seed) AS TABLE
    WITH
        _bq_regression_unnested AS (
            SELECT _bq_key, unnest(_bq_state['cells']) AS _bq_plan FROM query_table(fits)
            WHERE _bq_state['is_done'] = is_done
        ),
        _bq_regression_plans AS MATERIALIZED (
            SELECT _bq_key, _bq_plan['cell'] AS _bq_cell, _bq_plan['parameters'] AS _bq_parameters,
                _bq_plan['bucket_count'] AS _bq_bucket_count
            FROM _bq_hint_low_cardinality('_bq_regression_unnested')
        )
    SELECT _bq_key, {'cell': _bq_cell, 'unit': _bq_unit, 'sums': _bq_sums} AS _bq_piece
    FROM (
        SELECT _bq_cell,
            CASE WHEN cluster_count = 0 THEN 0 ELSE _bq_clustering + 4 * (CASE
                WHEN cluster_count = 1 OR _bq_clustering = 0 THEN _bq_formula_unit(_bq_cluster)
                WHEN _bq_clustering = 1 THEN _bq_formula_unit(_bq_second_cluster)
                ELSE _bq_regression_hash_cluster_pair(_bq_cluster, _bq_second_cluster)
            END % _bq_bucket_count) END AS _bq_unit,
            _py_regression_row_sums(
                struct_pack(UNPACK(COLUMNS('^_bq_z')), _bq_y, _bq_offset, _bq_row_weight),
                _bq_regression_encode_family(family), _bq_parameters,
                CASE WHEN is_done AND cluster_count = 0 THEN xor(_bq_row_hash, seed) ELSE 0::UBIGINT END
            ) AS _bq_sums
        FROM (
            FROM query_table(source)
            JOIN (SELECT * EXCLUDE (_bq_key) FROM _bq_regression_plans)
                ON (_bq_regression_is_ungrouped(_bq_key) AND NOT _bq_formula_has_factor(_bq_typed_row))
                    OR _bq_regression_hash_cell(_bq_key, _bq_level_hash) = _bq_cell
            WHERE _bq_complete
        ), range(greatest(2 * cluster_count - 1, 1)) AS _bq_clusterings(_bq_clustering)
        GROUP BY 1, 2
    )
    JOIN _bq_regression_plans USING (_bq_cell);
