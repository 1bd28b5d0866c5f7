-- The steps of a regression between its passes. They take reduced relations by name, and never read the source's rows.
-- After the first pass, _bq_regression_start_fits solves a linear model. A generalized one then repeats a pass and
-- _bq_regression_advance_fits until every search is done. A last pass gives the standard errors.

-- Kernel: regression.fit.start -> STRUCT(is_done BOOLEAN, search DOUBLE[], inverse_factor DOUBLE[],
--   cells STRUCT(cell BIGINT, parameters BLOB, bucket_count BIGINT)[])

-- Kernel: regression.fit.step -> STRUCT(is_done BOOLEAN, search DOUBLE[], inverse_factor DOUBLE[],
--   cells STRUCT(cell BIGINT, parameters BLOB, bucket_count BIGINT)[])

-- Kernel: regression.fit.finish -> STRUCT(term VARCHAR, estimate DOUBLE, std_error DOUBLE, lower DOUBLE, upper DOUBLE,
--   n BIGINT, n_missing BIGINT, note VARCHAR, modelled_class VARCHAR, other_class VARCHAR, response VARCHAR,
--   family VARCHAR, position INTEGER, coefficient DOUBLE, numbers VARCHAR[], factors VARCHAR[], levels VARCHAR[],
--   known_levels VARCHAR[][], covariance DOUBLE[], covariance_root DOUBLE[], df DOUBLE, dependence DOUBLE[],
--   number_expression VARCHAR[], offset_expression VARCHAR[], factor_types VARCHAR[], lower_stretch DOUBLE,
--   upper_stretch DOUBLE, absorbed VARCHAR[], term_count INTEGER, deviance DOUBLE, null_deviance DOUBLE,
--   residual_df DOUBLE)[]

-- One row for each group: _bq_key, _bq_request and _bq_summary, which groups.read_batches reads.
-- cells is the first pass's result. It needs the CTE _bq_formula_schema, and _bq_regression_arguments with _bq_call.
CREATE OR REPLACE MACRO _bq_regression_list_cells(caller, cells) AS TABLE
    SELECT _bq_key, struct_insert(_bq_call, schema := _bq_schema) AS _bq_request, _bq_summary
    FROM (
        SELECT _bq_key, {
            'missing_count': coalesce(sum(_bq_n) FILTER (NOT _bq_complete), 0)::BIGINT,
            'out_of_domain_count': coalesce(sum(_bq_n) FILTER (_bq_is_present AND NOT _bq_complete), 0)::BIGINT,
            'cells': list({
                'cell': _bq_cell, 'levels': _bq_levels, 'constants': _bq_constants,
                'cluster_count': _bq_cluster_count, 'sums': _bq_sums
            }) FILTER (_bq_complete)
        } AS _bq_summary
        FROM query_table(cells) GROUP BY _bq_key
        HAVING _bq_regression_check_cell_count(caller, count(*) FILTER (_bq_complete))
    ), query_table('_bq_formula_schema'), query_table('_bq_regression_arguments');

-- _bq_key and _bq_state for each of the groups, which are like _bq_regression_list_cells.
CREATE OR REPLACE MACRO _bq_regression_start_fits(groups) AS TABLE
    SELECT _bq_key, _py_regression_fit_start(_bq_request, _bq_summary) AS _bq_state FROM query_table(groups);

-- The unfinished fits after one Newton step. pieces is the result of _bq_regression_sum_pieces.
CREATE OR REPLACE MACRO _bq_regression_advance_fits(groups, fits, pieces) AS TABLE
    SELECT _bq_fit._bq_key, _py_regression_fit_step(_bq_request, _bq_summary, _bq_state['search'],
        _bq_pieces) AS _bq_state
    FROM _bq_regression_attach_pieces(groups, fits, false, pieces) AS _bq_fit;

-- The groups whose fit has this is_done, each with its _bq_state and the list _bq_pieces.
CREATE OR REPLACE MACRO _bq_regression_attach_pieces(groups, fits, is_done, pieces) AS TABLE
    SELECT _bq_group.*, _bq_state, _bq_pieces
    FROM query_table(groups) AS _bq_group
    JOIN (FROM query_table(fits) WHERE _bq_state['is_done'] = is_done) AS _bq_fit
        ON _bq_group._bq_key IS NOT DISTINCT FROM _bq_fit._bq_key
    LEFT JOIN (SELECT _bq_key, list(_bq_piece) AS _bq_pieces FROM query_table(pieces) GROUP BY _bq_key) AS _bq_listed
        ON _bq_group._bq_key IS NOT DISTINCT FROM _bq_listed._bq_key;

-- _bq_key and _bq_term for each term of each finished fit.
CREATE OR REPLACE MACRO _bq_regression_finish_fits(groups, fits, pieces) AS TABLE
    SELECT _bq_key, unnest(_py_regression_fit_finish(
        _bq_request, _bq_summary, _bq_state['search'], _bq_state['inverse_factor'], _bq_pieces, NULL
    )) AS _bq_term
    FROM _bq_regression_attach_pieces(groups, fits, true, pieces);

-- The same for a model with absorbed effects, whose kernel needs every row of source.
CREATE OR REPLACE MACRO _bq_regression_finish_absorbed(groups, source, cluster_count) AS TABLE
    SELECT _bq_group._bq_key,
        unnest(_py_regression_fit_finish(_bq_request, _bq_summary, NULL, NULL, NULL, _bq_rows)) AS _bq_term
    FROM query_table(groups) AS _bq_group
    LEFT JOIN (
        SELECT _bq_key, list(struct_pack(
            UNPACK(COLUMNS('^_bq_(z|effect)')), _bq_y, _bq_offset, _bq_row_weight,
            _bq_cell := _bq_regression_hash_cell(_bq_key, _bq_level_hash),
            _bq_unit := _bq_formula_unit(_bq_cluster), _bq_second_unit := _bq_formula_unit(_bq_second_cluster)
        )) AS _bq_rows
        FROM query_table(source) WHERE _bq_complete GROUP BY _bq_key
    ) AS _bq_listed ON _bq_group._bq_key IS NOT DISTINCT FROM _bq_listed._bq_key;
