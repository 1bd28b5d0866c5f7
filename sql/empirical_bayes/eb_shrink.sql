-- Empirical Bayes. Items with the same counts and covariates have the same result, so the rows are reduced to the
-- distinct items, _bq_eb_finish computes their results, and a join returns those to the rows.

-- Kernel: empirical_bayes.shrinkage.shrink_items -> STRUCT(
--   items STRUCT(
--     prior_alpha DOUBLE, prior_beta DOUBLE, alpha DOUBLE, beta DOUBLE, lower DOUBLE, upper DOUBLE, prob_below DOUBLE
--   )[],
--   note VARCHAR)

-- items names a relation of _bq_key, _bq_k (successes), _bq_t (trials), _bq_x (covariates) and _bq_weight (the number
-- of equal rows). Returns the first four and _bq_added, a STRUCT of eb_shrink's columns.
CREATE OR REPLACE MACRO _bq_eb_finish(items, covariate_count, threshold, level) AS TABLE
    WITH _bq_eb_checked AS (
        SELECT *, CASE
            WHEN _bq_k IS NULL OR _bq_t IS NULL THEN 'successes or trials is NULL'
            WHEN NOT _bq_is_valid_success_count(_bq_k, _bq_t) THEN _bq_describe_invalid_counts()
            WHEN len(list_filter(_bq_x, lambda _x: abs(_x) < 1e100)) < covariate_count
                THEN 'a covariate is NULL or infinite'
        END AS _bq_problem
        FROM query_table(items)
    ),
    _bq_eb_lists AS (
        SELECT _bq_key, list({'k': _bq_k, 't': _bq_t, 'x': _bq_x, 'weight': _bq_weight, 'problem': _bq_problem})
            AS _bq_items
        FROM _bq_eb_checked GROUP BY _bq_key
    ),
    -- An invalid item keeps its index in the list, as one with no trials.
    _bq_eb_fits AS (
        SELECT *, _py_empirical_bayes_shrinkage_shrink_items(
            flatten(list_transform(_bq_items, lambda _item: CASE WHEN _item['problem'] IS NULL
                THEN [_item['k'], _item['t'], _item['weight']] || _item['x']
                ELSE list_resize([]::DOUBLE[], 3 + covariate_count, 0)
            END)),
            covariate_count, threshold::DOUBLE, level, current_setting('threads')
        ) AS _bq_fit
        FROM _bq_eb_lists
    ),
    _bq_eb_posteriors AS (
        SELECT _bq_key, _bq_item, _bq_group_note,
            CASE WHEN _bq_item['problem'] IS NULL AND _bq_posterior['lower'] IS NOT NULL THEN _bq_posterior END
                AS _bq_result,
            _bq_result['alpha'] / (_bq_result['alpha'] + _bq_result['beta']) AS _bq_estimate,
            _bq_result['prob_below'] AS _bq_prob_below
        FROM (
            SELECT _bq_key, _bq_fit['note'] AS _bq_group_note, unnest(_bq_items) AS _bq_item,
                unnest(_bq_fit['items']) AS _bq_posterior
            FROM _bq_eb_fits
        )
    )
    SELECT _bq_key, _bq_item['k'] AS _bq_k, _bq_item['t'] AS _bq_t, _bq_item['x'] AS _bq_x, {
        'raw_estimate': CASE WHEN _bq_is_valid_success_count(_bq_k, _bq_t) THEN _bq_k / nullif(_bq_t, 0) END,
        'estimate': _bq_estimate,
        -- With few items, the fitted prior can be far from the average of the plausible ones.
        'lower': least(_bq_result['lower'], _bq_estimate),
        'upper': greatest(_bq_result['upper'], _bq_estimate),
        'alpha': _bq_result['alpha'],
        'beta': _bq_result['beta'],
        'prior_alpha': _bq_result['prior_alpha'],
        'prior_beta': _bq_result['prior_beta'],
        'prob_above': 1 - _bq_prob_below,
        -- The expected fraction of false discoveries among the items with at least this prob_above.
        'q_value': CASE WHEN threshold IS NOT NULL AND _bq_prob_below IS NOT NULL
            THEN sum(_bq_prob_below * _bq_item['weight']) OVER _bq_ranking / sum(_bq_item['weight']) OVER _bq_ranking
        END,
        'note': coalesce(_bq_item['problem'], _bq_group_note, CASE
            WHEN _bq_estimate IS NULL THEN 'a covariate is too far from the other items'''
            WHEN _bq_t = 0 THEN 'no data: this is the prior'
        END)
    } AS _bq_added
    FROM _bq_eb_posteriors
    WINDOW _bq_ranking AS (PARTITION BY _bq_key ORDER BY _bq_prob_below ASC NULLS LAST);

-- SQL for a DOUBLE[] of the named columns.
CREATE OR REPLACE MACRO _bq_eb_build_covariates(names) AS
    '[' || _bq_comma_list(list_transform(names, lambda _name:
        'coalesce(TRY_CAST(' || _bq_column(_name) || ' AS DOUBLE), CASE WHEN ' || _bq_column(_name)
            || ' IS NOT NULL THEN error('
        || _bq_literal('eb_shrink: covariates must be numbers or booleans; got another type in ' || _name
            || '. Put categories in group_by, or pass a 0/1 column for each.')
        || ') END)'
    )) || ']::DOUBLE[]';

-- Each item's rate, shrunk towards the rates of its group by empirical Bayes, from one row for each item.
-- It fits a Beta prior to each group by maximum likelihood, and a mixture of Betas where one does not fit.
-- The interval and the probabilities include the uncertainty of the fitted prior.
-- covariates lists up to 50 numeric or boolean columns on which the logit of the prior's mean depends.
-- With a threshold, prob_above is the probability that the item's rate exceeds it. Of the items with q_value at most
-- 0.05, 5% are expected to be below it. A row with NULL or impossible counts is kept, with a note,
-- and left out of the fit. prefix goes before the names of the new columns.
-- Returns: the source's rows, plus raw_estimate, estimate (the posterior mean), lower, upper, alpha and beta (of the
--   posterior), prior_alpha and prior_beta (of the best single Beta), prob_above, q_value, note.
-- Example: WITH routes AS (
--       SELECT dest, count_if(arr_delay > 15) AS late, count(arr_delay) AS landed FROM flights GROUP BY dest
--   )
--   FROM eb_shrink('routes', 'late', 'landed', threshold := 0.25) ORDER BY estimate DESC NULLS LAST LIMIT 5
CREATE OR REPLACE MACRO eb_shrink(
    source, successes, trials, covariates := [], threshold := NULL, group_by := [], level := 0.95, prefix := ''
) AS TABLE
    WITH _bq_eb_source AS (
        FROM query(_bq_rows_sql('eb_shrink', source, group_by, MAP {
            'successes': _bq_check_column_name('eb_shrink', 'successes', successes),
            'trials': _bq_check_column_name('eb_shrink', 'trials', trials)
        }))
    ),
    _bq_eb_rows AS (
        FROM query(
            'SELECT *, _bq_successes::DOUBLE AS _bq_k, _bq_trials::DOUBLE AS _bq_t, '
            || _bq_eb_build_covariates(_bq_check_names('eb_shrink', 'covariates', covariates))
                || ' AS _bq_x FROM _bq_eb_source AS _bq_source'
        )
    ),
    _bq_eb_distinct AS (SELECT _bq_key, _bq_k, _bq_t, _bq_x, count(*) AS _bq_weight FROM _bq_eb_rows GROUP BY ALL),
    _bq_eb_finished AS (
        FROM _bq_eb_finish(
            '_bq_eb_distinct',
            _bq_check('eb_shrink', coalesce(len(covariates), 0), len(covariates) <= 50,
                'there may be at most 50 covariates'),
            _bq_check_probability('eb_shrink', 'threshold', threshold),
            _bq_check_level('eb_shrink', level)
        )
    ),
    _bq_eb_result AS (
        SELECT _bq_row.*, _bq_added
        FROM _bq_eb_rows AS _bq_row JOIN _bq_eb_finished AS _bq_finished
            ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_finished._bq_key
                AND _bq_row._bq_x IS NOT DISTINCT FROM _bq_finished._bq_x
            AND _bq_row._bq_k IS NOT DISTINCT FROM _bq_finished._bq_k
                AND _bq_row._bq_t IS NOT DISTINCT FROM _bq_finished._bq_t
    )
    FROM _bq_per_row('eb_shrink', '_bq_eb_result', [
        'raw_estimate', 'estimate', 'lower', 'upper', 'alpha', 'beta', 'prior_alpha', 'prior_beta', 'prob_above',
        'q_value', 'note'
    ], prefix);
