-- Rates: the Beta posterior of a binomial probability.

CREATE OR REPLACE MACRO _bq_is_valid_success_count(successes, trials) AS
    successes >= 0 AND successes <= trials AND trials < 9e18
    AND successes = trunc(successes) AND trials = trunc(trials);

CREATE OR REPLACE MACRO _bq_describe_invalid_counts() AS 'counts must be integers, with successes between 0 and trials';

-- The result, from a list of one STRUCT(successes, n, dispersion), which is NULL where the counts are invalid.
CREATE OR REPLACE MACRO _bq_summarize_beta(caller, guard, totals, prior_alpha, prior_beta, level) AS
    _bq_take_result(guard, _bq_add_beta_bounds(list_transform(totals, lambda _totals: struct_insert(
        _totals,
        level := _bq_check_level(caller, level),
        alpha := _bq_check_shape(caller, 'prior_alpha', prior_alpha) + _totals['successes'] / _totals['dispersion'],
        beta := _bq_check_shape(caller, 'prior_beta', prior_beta)
            + (_totals['n'] - _totals['successes']) / _totals['dispersion']
    ))).list_transform(lambda _fit: {
        'estimate': _fit['alpha'] / (_fit['alpha'] + _fit['beta']),
        'sd': sqrt(_fit['alpha'] * _fit['beta'] / (_fit['alpha'] + _fit['beta'] + 1e0))
            / (_fit['alpha'] + _fit['beta']),
        'lower': _fit['bounds']['lower'],
        'upper': _fit['bounds']['upper'],
        'n': _fit['n']::BIGINT,
        'successes': _fit['successes']::BIGINT,
        'alpha': _fit['alpha'],
        'beta': _fit['beta'],
        'note': CASE
            WHEN _fit['n'] IS NULL THEN _bq_describe_invalid_counts()
            WHEN _fit['alpha'] + _fit['beta'] IS NULL THEN 'the prior is NULL'
            WHEN _fit['n'] = 0e0 THEN 'no data: this is the prior'
            WHEN _fit['dispersion'] > 1e0 THEN _bq_describe_overdispersion(true)
        END
    }));

-- The Beta posterior of a rate, from the totals of independent trials. Its priors may be held in columns.
-- The default prior is uniform, Beta(1, 1); Jeffreys' is Beta(0.5, 0.5). A NULL total counts as no data.
-- Returns: the same STRUCT as beta_posterior.
-- Example: SELECT unnest(beta_update(275, 1000))
CREATE OR REPLACE MACRO beta_update(successes, trials, prior_alpha := 1, prior_beta := 1, level := 0.95) AS
    _bq_summarize_beta(
        'beta_update', successes,
        [CASE
            WHEN successes IS NULL OR trials IS NULL THEN {'successes': 0e0, 'n': 0e0, 'dispersion': 1e0}
            WHEN _bq_is_valid_success_count(successes::DOUBLE, trials::DOUBLE)
                THEN {'successes': successes::DOUBLE, 'n': trials::DOUBLE, 'dispersion': 1e0}
        END],
        prior_alpha, prior_beta, level
    );

-- A boolean as 0 or 1, or an error if it is given several trials.
CREATE OR REPLACE MACRO _bq_cast_trial(success, trials) AS
    CASE
        WHEN trials = 1 THEN success::DOUBLE
        WHEN trials <> 1 THEN _bq_raise(concat(
            'beta_posterior: a boolean is one trial; got trials of ', trials, '. Pass a count of successes.'
        ))
    END;

-- The branch is chosen at planning, and the other's aggregates are dropped. Single trials show no dispersion.
CREATE OR REPLACE MACRO _bq_beta_reduce(successes, trials) AS
    CASE WHEN typeof(min(successes)) = 'BOOLEAN' THEN {
        'row_count': NULL::DOUBLE,
        'y': coalesce(sum(_bq_cast_trial(successes, trials)), 0e0),
        't': count(CASE WHEN trials IS NOT NULL THEN successes END)::DOUBLE,
        'yy': NULL::DOUBLE, 'yt': NULL::DOUBLE, 'tt': NULL::DOUBLE
    } ELSE _bq_reduce_counts(
        successes::DOUBLE, trials::DOUBLE, _bq_is_valid_success_count(successes::DOUBLE, trials::DOUBLE)
    ) END;

-- The result of beta_posterior, from the merged state of a group.
CREATE OR REPLACE MACRO _bq_beta_finish(state, prior_alpha, prior_beta, level, independent_trials) AS
    _bq_summarize_beta(
        'beta_posterior', state['t'],
        [state].list_transform(lambda _state: CASE WHEN NOT isnan(_state['y']) THEN {
            'successes': _state['y'],
            'n': _state['t'],
            'dispersion': CASE WHEN independent_trials OR _state['yy'] IS NULL
                THEN 1e0 ELSE _bq_estimate_state_dispersion(_state, true)
            END
        } END),
        prior_alpha, prior_beta, level
    );

-- Both counts of a boolean in one sum, 2^40 * successes + trials, so that the stored macro can take OVER.
-- A mask is faster than a multiplication, which checks for overflow.
CREATE OR REPLACE MACRO _bq_pack_trial(success) AS (-(success::BIGINT) & 1099511627776) | 1;

-- The result of beta_posterior under its default prior and level, from a sum of _bq_pack_trial.
CREATE OR REPLACE MACRO _bq_summarize_packed_trials(total) AS
    _bq_summarize_beta(
        'beta_posterior', total,
        [coalesce(total, 0)].list_transform(lambda _total: {
            'successes': (_total >> 40)::DOUBLE, 'n': (_total & 1099511627775)::DOUBLE, 'dispersion': 1e0
        }),
        1e0, 1e0, 0.95e0
    );

-- The Beta posterior of a rate, with its credible interval.
-- Takes booleans, zeros and ones, or counts of successes beside their trials. Rows with a NULL are skipped.
-- The default prior is uniform, Beta(1, 1); Jeffreys' is Beta(0.5, 0.5).
-- Where rows of several trials vary more than independent trials do, as users' clicks per view will, they count as that
-- much less data, and note says so. independent_trials := true turns that off.
-- Kind: aggregate
-- Returns: STRUCT of estimate (the posterior mean), sd, lower and upper (equal tails), n (trials), successes,
--   alpha and beta (of the posterior), note.
-- Example: SELECT origin, unnest(beta_posterior(arr_delay > 15)) FROM flights GROUP BY origin ORDER BY origin
-- Stages:
--   reduce _bq_beta_reduce
--   merge _bq_merge_counts
--   finish _bq_beta_finish
CREATE OR REPLACE MACRO beta_posterior(
    successes, trials := 1, prior_alpha := 1, prior_beta := 1, level := 0.95, independent_trials := false
) AS
    _bq_beta_finish(_bq_beta_reduce(successes, trials), prior_alpha, prior_beta, level, independent_trials),
(successes BOOLEAN) AS _bq_summarize_packed_trials(sum(_bq_pack_trial(successes)));
