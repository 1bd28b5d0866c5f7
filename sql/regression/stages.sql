-- The passes and steps of _bq_regression_run_passes, one at a time, for Spark. blb_lm has no family argument.
-- The pieces of one cell from several chunks need no merging: the kernels take them as further rows.

CREATE OR REPLACE MACRO _bq_regression_get_caller(family) AS
    CASE family WHEN 'gaussian' THEN 'blb_lm' ELSE 'blb_glm' END;

-- Uses: _bq_regression_sum_cells
CREATE OR REPLACE MACRO _bq_regression_reduce_cells(source, formula, group_by, cluster, key, weight,
    family := 'gaussian')
AS TABLE
    FROM query(_bq_build_formula_query(
        _bq_regression_get_caller(family), source,
        _bq_check(
            _bq_regression_get_caller(family), formula, _bq_classify_formula('blb_lm', formula) = 'plain',
            'on Spark, absorbed effects and poly() without raw = TRUE need groups of up to 100,000 rows'
        ),
        group_by, key, cluster, weight,
        format(
            'FROM _bq_regression_sum_cells({}, ''_bq_formula_rows'', {}, {})',
                _bq_literal(_bq_regression_get_caller(family)),
            _bq_literal(family), len(_bq_formula_list_clusters(cluster))
        )
    ));

-- Uses: _bq_regression_sum_pieces
CREATE OR REPLACE MACRO _bq_regression_reduce_pieces(
    source, fits, formula, group_by, cluster, key, weight, seed, family := 'gaussian', is_done := false
) AS TABLE
    FROM query(_bq_build_formula_query(
        _bq_regression_get_caller(family), source, formula, group_by, key, cluster, weight,
        format(
            'FROM _bq_regression_sum_pieces(''_bq_formula_rows'', {}, {}, {}, {}, {}::UBIGINT)', _bq_literal(fits),
                is_done,
            _bq_literal(family), is_done::INTEGER * len(_bq_formula_list_clusters(cluster)), hash(seed::BIGINT)
        )
    ));

CREATE OR REPLACE MACRO _bq_regression_reduce_errors(
    source, fits, formula, group_by, cluster, key, weight, seed, family := 'gaussian'
) AS TABLE
    FROM _bq_regression_reduce_pieces(source, fits, formula, group_by, cluster, key, weight, seed, family, true);

-- The result of _bq_regression_list_cells, which the later stages take as groups.
-- Uses: _bq_regression_list_cells
CREATE OR REPLACE MACRO _bq_regression_merge_cells(
    source, cells, formula, group_by, cluster, key, weight, level, seed, subsets, subset_size, resamples,
    family := 'gaussian', modelled_class := NULL
) AS TABLE
    WITH _bq_regression_arguments AS (
        SELECT _bq_regression_describe_call(
            _bq_regression_get_caller(family), formula, family, modelled_class, cluster, level, seed, subsets,
                subset_size,
            resamples
        ) AS _bq_call
    )
    FROM query(_bq_build_formula_query(
        _bq_regression_get_caller(family), source, formula, group_by, key, cluster, weight,
        format('FROM _bq_regression_list_cells({}, {})', _bq_literal(_bq_regression_get_caller(family)),
            _bq_literal(cells))
    ));

CREATE OR REPLACE MACRO _bq_regression_merge_start(groups) AS TABLE
    SELECT *, _bq_state['is_done'] AS _bq_done FROM _bq_regression_start_fits(groups);

CREATE OR REPLACE MACRO _bq_regression_merge_step(groups, fits, pieces) AS TABLE
    SELECT *, _bq_state['is_done'] AS _bq_done FROM _bq_regression_advance_fits(groups, fits, pieces)
    UNION ALL FROM query_table(fits) WHERE _bq_done;

CREATE OR REPLACE MACRO _bq_regression_finish(groups, fits, errors, group_by, level, family := 'gaussian') AS TABLE
    WITH _bq_regression_terms AS (FROM _bq_regression_finish_fits(groups, fits, errors))
    FROM _bq_regression_format_model(_bq_regression_get_caller(family), '_bq_regression_terms', group_by, level);
