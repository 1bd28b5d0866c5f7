-- Linear and generalized linear models.

-- The fields of groups.Request, but for the schema.
CREATE OR REPLACE MACRO _bq_regression_describe_call(
    caller, formula, family, modelled_class, cluster, level, seed, subsets, subset_size, resamples
) AS {
    'caller': caller,
    'formula': formula::VARCHAR,
    'family': family,
    'modelled_class': modelled_class::VARCHAR,
    'cluster_count': len(_bq_formula_list_clusters(cluster)),
    'options': _bq_blb_check_options(caller, level, seed, subsets, subset_size, resamples)
};

-- The model's table, from a relation of _bq_key and _bq_term.
CREATE OR REPLACE MACRO _bq_regression_format_model(caller, terms, group_by, level) AS TABLE
    WITH _bq_regression_model AS (
        SELECT _bq_key, unnest(_bq_term), level::DOUBLE AS level, group_by::VARCHAR[] AS "group_by", 2 AS format_version
        FROM query_table(terms)
    )
    FROM _bq_per_group(caller, '_bq_regression_model', group_by);

-- _bq_key and _bq_term for each term, after every pass and step. DuckDB plans only the CTEs that the call needs.
CREATE OR REPLACE MACRO _bq_regression_run_passes(caller, family, cluster_count, seed, is_absorbed) AS TABLE
    WITH RECURSIVE
        _bq_regression_cells AS (FROM _bq_regression_sum_cells(caller, '_bq_formula_rows', family, cluster_count)),
        _bq_regression_groups AS MATERIALIZED (FROM _bq_regression_list_cells(caller, '_bq_regression_cells')),
        _bq_regression_solved AS MATERIALIZED (FROM _bq_regression_start_fits('_bq_regression_groups')),
        _bq_regression_iterated AS MATERIALIZED (
            FROM _bq_regression_solved
            UNION ALL (
                WITH _bq_regression_step_pieces AS (
                    FROM _bq_regression_sum_pieces('_bq_formula_rows', '_bq_regression_iterated', false, family, 0,
                        seed)
                )
                FROM _bq_regression_advance_fits(
                    '_bq_regression_groups', '_bq_regression_iterated', '_bq_regression_step_pieces'
                )
            )
        ),
        _bq_regression_fits AS MATERIALIZED (
            FROM query_table(CASE family WHEN 'gaussian' THEN '_bq_regression_solved'
                ELSE '_bq_regression_iterated' END)
            WHERE _bq_state['is_done']
        ),
        _bq_regression_pieces AS (
            FROM _bq_regression_sum_pieces('_bq_formula_rows', '_bq_regression_fits', true, family, cluster_count, seed)
        ),
        _bq_regression_streamed AS (
            FROM _bq_regression_finish_fits('_bq_regression_groups', '_bq_regression_fits', '_bq_regression_pieces')
        ),
        _bq_regression_absorbed AS (
            FROM _bq_regression_finish_absorbed('_bq_regression_groups', '_bq_formula_rows', cluster_count)
        )
    FROM query_table(CASE WHEN is_absorbed THEN '_bq_regression_absorbed' ELSE '_bq_regression_streamed' END);

-- SQL, for query(), that runs _bq_regression_run_passes.
-- Uses: _bq_regression_run_passes
CREATE OR REPLACE MACRO _bq_regression_build_query(caller, source, formula, family, group_by, cluster, key, weight,
    seed) AS
    _bq_build_formula_query(caller, source, formula, group_by, key, cluster, weight, format(
        'FROM _bq_regression_run_passes({}, {}, {}, {}::UBIGINT, {})',
        _bq_literal(caller), _bq_literal(family), len(_bq_formula_list_clusters(cluster)),
        hash(_bq_check_seed(caller, seed)), _bq_classify_formula(caller, formula) = 'absorbed'
    ));

-- A linear regression for each group, with robust standard errors and bootstrap intervals.
-- The formula is R's: 'y ~ a + b', with a * b, a:b, a / b, (a + b + c)^2, . for all other columns, - x, - 1, and
-- "quoted names". Its functions are log, log2, log10, log1p, sqrt, exp, abs, logit, I, poly, factor (or C) and offset.
-- 'y ~ x | firm + year' absorbs fixed effects. Text, boolean and enum columns are factors. Rows with a NULL in a column
-- used, or outside a function's domain, are skipped.
-- The estimates are the least-squares fit to all rows. Intervals assume neither normal errors nor constant variance.
-- weight names a column of weights, as in R. cluster names a column whose equal values mark related rows, or is a list
-- of two. key names a unique column, which then selects the bootstrap's sample. subsets, subset_size and resamples (of
-- each subset) override the bootstrap's defaults.
-- Returns: the model, one row for each term, (Intercept) and (sigma) included: the keys, term, estimate, std_error,
--   lower, upper, n, n_missing, note, and then what blb_predict and regression_summary need.
-- Example: SELECT term, estimate, lower, upper FROM blb_lm('trees', 'log(Volume) ~ log(Girth) + Height')
-- Stages:
--   reduce cells = _bq_regression_reduce_cells
--   merge groups = _bq_regression_merge_cells
--   merge fits = _bq_regression_merge_start
--   reduce errors = _bq_regression_reduce_errors
--   finish _bq_regression_finish
CREATE OR REPLACE MACRO blb_lm(
    source, formula, group_by := [], cluster := NULL, key := NULL,
    level := 0.95, seed := 0, subsets := NULL, subset_size := NULL, resamples := NULL, weight := NULL
) AS TABLE
    WITH
        _bq_regression_arguments AS (
            SELECT _bq_regression_describe_call(
                'blb_lm', formula, 'gaussian', NULL, cluster, level, seed, subsets, subset_size, resamples
            ) AS _bq_call
        ),
        _bq_regression_terms AS (
            FROM query(
                _bq_regression_build_query('blb_lm', source, formula, 'gaussian', group_by, cluster, key, weight, seed)
            )
        )
    FROM _bq_regression_format_model('blb_lm', '_bq_regression_terms', group_by, _bq_check_level('blb_lm', level));

-- A logistic or Poisson regression for each group, with robust standard errors and bootstrap intervals.
-- family is 'binomial' (log odds) or 'poisson' (log rate). A binomial response is boolean, 0 or 1, a proportion whose
-- weight is its number of trials, or text with two values. The later value in sort order is modelled, unless
-- modelled_class names one to set against all the rest.
-- A term that predicts the response perfectly has no finite estimate: it gets NULL and a note.
-- The formula, without absorbed effects, and the other options are blb_lm's.
-- Returns: the model, as from blb_lm but with no (sigma). modelled_class states whose probability is modelled.
-- Example: SELECT term, estimate, lower, upper, modelled_class FROM blb_glm('penguins', 'sex ~ body_mass_g + species')
-- Stages:
--   reduce cells = _bq_regression_reduce_cells
--   merge groups = _bq_regression_merge_cells
--   merge fits = _bq_regression_merge_start
--   repeat reduce pieces = _bq_regression_reduce_pieces
--   repeat merge fits = _bq_regression_merge_step
--   reduce errors = _bq_regression_reduce_errors
--   finish _bq_regression_finish
CREATE OR REPLACE MACRO blb_glm(
    source, formula, family := 'binomial', modelled_class := NULL, group_by := [], cluster := NULL, key := NULL,
    level := 0.95, seed := 0, subsets := NULL, subset_size := NULL, resamples := NULL, weight := NULL
) AS TABLE
    WITH
        _bq_regression_arguments AS (
            SELECT _bq_regression_describe_call(
                'blb_glm', formula, family, modelled_class, cluster, level, seed, subsets, subset_size, resamples
            ) AS _bq_call
        ),
        _bq_regression_terms AS (
            FROM query(_bq_regression_build_query(
                'blb_glm', source, formula, _bq_check_choice('blb_glm', 'family', family, ['binomial', 'poisson']),
                group_by, cluster, key, weight, seed
            ))
        )
    FROM _bq_regression_format_model('blb_glm', '_bq_regression_terms', group_by, _bq_check_level('blb_glm', level));
