-- Means: the Student's t posterior of a normal mean whose variance is unknown.

-- A prior is an earlier sample: {n, mean, sum_squares (of its deviations)}. An empty one is the reference prior,
-- 1 / variance.
CREATE OR REPLACE MACRO _bq_summarize_normal_prior(mean, n, sd) AS {
    'n': coalesce(n::DOUBLE, 0e0),
    'mean': coalesce(mean::DOUBLE, 0e0),
    'sum_squares': coalesce((n::DOUBLE - 1e0) * sd::DOUBLE ^ 2e0, 0e0)
};

-- The same, or an error if the arguments do not describe a sample.
CREATE OR REPLACE MACRO _bq_build_normal_prior(caller, mean, n, sd) AS
    CASE
        WHEN coalesce(n, 0) = 0 AND mean IS NULL AND sd IS NULL
            OR n >= 1 AND n < 1e100 AND abs(mean) < 1e100 AND sd >= 0 AND sd < 1e100
        THEN _bq_summarize_normal_prior(mean, n, sd)
        ELSE _bq_raise(concat(
            caller, ': a prior needs all of prior_mean, prior_n of 1 or more, and prior_sd of 0 or more; got ',
            [mean, n, sd]::VARCHAR, '. Pass the mean, size and standard deviation of an earlier sample.'
        ))
    END;

-- The prior's sample, pooled with one of n values.
CREATE OR REPLACE MACRO _bq_update_normal(n, mean, sum_squares, prior) AS
    CASE WHEN n = 0 THEN prior ELSE {
        'n': prior['n'] + n,
        'mean': mean + (prior['mean'] - mean) * prior['n'] / (prior['n'] + n),
        'sum_squares': prior['sum_squares'] + sum_squares
            + prior['n'] * n / (prior['n'] + n) * (mean - prior['mean']) ^ 2e0
    } END;

-- Why a result of _bq_update_normal has no interval, or NULL.
CREATE OR REPLACE MACRO _bq_describe_normal_problem(pooled) AS
    CASE
        WHEN pooled['n'] = 0e0 THEN 'no data, and the default prior is flat'
        WHEN pooled['n'] < 2e0 THEN 'one value gives no estimate of the variance'
        -- Rounding in the mean can leave equal values a tiny variance.
        WHEN pooled['sum_squares'] <= 1e-30 * pooled['n'] * pooled['mean'] ^ 2e0
            THEN 'all values are equal, which gives no estimate of the variance'
    END;

-- The squared skewness, less the 54 / n that three standard errors of a normal sample's would give.
-- cov_x_x2 is the covariance of x and x^2, which loses far fewer digits to a large mean than a sum of cubes does.
CREATE OR REPLACE MACRO _bq_estimate_squared_skewness(n, mean, variance, cov_x_x2) AS
    CASE WHEN variance > 1e-12 * mean ^ 2e0
        THEN ((cov_x_x2 - 2e0 * mean * variance) / variance ^ 1.5e0) ^ 2e0 - 54e0 / n
    END;

-- The factor, from 1 to 3, that widens a t interval. Cochran's rule needs 25 values for each unit of squared skewness.
CREATE OR REPLACE MACRO _bq_compute_skew_factor(n, squared_skewness) AS
    least(greatest(2e0 * squared_skewness / greatest(n, 1) + 0.92e0, 1e0), 3e0);

-- The half-width of Student's interval, from that of a symmetric Beta distribution.
CREATE OR REPLACE MACRO _bq_compute_t_half_width(df, level) AS
    _bq_add_beta_bounds(
        [df].list_transform(lambda _df: {'alpha': _df / 2e0, 'beta': _df / 2e0, 'level': level})
    ).list_transform(
        lambda _t: (0.5e0 - _t['bounds']['lower'])
            * sqrt(2e0 * _t['alpha'] / _t['bounds']['lower'] / _t['bounds']['upper'])
    )[1];

-- mean is NaN where a value is invalid. var_pop would raise an error on an infinity; covar_pop does not.
CREATE OR REPLACE MACRO _bq_normal_reduce(x) AS {
    'n': count(x),
    'mean': avg(CASE WHEN abs(x::DOUBLE) >= 1e100 THEN 'NaN'::DOUBLE ELSE x::DOUBLE END),
    'variance': covar_pop(x::DOUBLE, x::DOUBLE),
    'cov_x_x2': covar_pop(x::DOUBLE, x::DOUBLE * x::DOUBLE)
};

-- The covariance of x and y over several parts, from a list of each part's {n, x, y (the means), covariance}.
CREATE OR REPLACE MACRO _bq_merge_covariance(parts) AS
    [parts].list_transform(lambda _parts: {
        'parts': _parts,
        'n': list_sum(list_transform(_parts, lambda _part: _part['n'])),
        'x': list_sum(list_transform(_parts, lambda _part: _part['n'] * _part['x'])),
        'y': list_sum(list_transform(_parts, lambda _part: _part['n'] * _part['y']))
    }).list_transform(lambda _sums: list_sum(list_transform(_sums['parts'], lambda _part: _part['n'] * (
        _part['covariance'] + (_part['x'] - _sums['x'] / _sums['n']) * (_part['y'] - _sums['y'] / _sums['n'])
    ))) / _sums['n'])[1];

-- The same as an aggregate.
CREATE OR REPLACE MACRO _bq_pool_covariance(n, x, y, covariance) AS
    _bq_merge_covariance(list({'n': n, 'x': x, 'y': y, 'covariance': covariance}));

CREATE OR REPLACE MACRO _bq_normal_merge(state) AS {
    'n': coalesce(sum(state['n']), 0)::BIGINT,
    'mean': sum(state['n'] * state['mean']) / sum(state['n']),
    'variance': _bq_pool_covariance(state['n'], state['mean'], state['mean'], state['variance']),
    'cov_x_x2': _bq_pool_covariance(
        state['n'], state['mean'], state['variance'] + state['mean'] ^ 2e0, state['cov_x_x2']
    )
};

-- The result of normal_posterior, from the merged state of a group.
CREATE OR REPLACE MACRO _bq_normal_finish(state, prior_mean, prior_n, prior_sd, level) AS
    _bq_take_result(state['n'], [{
        'sample': state,
        'prior': _bq_build_normal_prior('normal_posterior', prior_mean, prior_n, prior_sd),
        'half_width': _bq_compute_t_half_width(
            greatest(state['n'] + coalesce(prior_n::DOUBLE, 0e0) - 1e0, 1e0), _bq_check_level('normal_posterior', level)
        )
    }].list_transform(lambda _input: {
        'n': _input['sample']['n'],
        'half_width': _input['half_width'],
        'pooled': CASE WHEN isnan(_input['sample']['mean']) IS NOT TRUE THEN _bq_update_normal(
            _input['sample']['n'], _input['sample']['mean'], _input['sample']['n'] * _input['sample']['variance'],
            _input['prior']
        ) END,
        'squared_skewness': _bq_estimate_squared_skewness(
            _input['sample']['n'], _input['sample']['mean'], _input['sample']['variance'], _input['sample']['cov_x_x2']
        )
    }).list_transform(lambda _fit: struct_insert(
        _fit,
        skew_factor := _bq_compute_skew_factor(_fit['n'], _fit['squared_skewness']),
        problem := CASE WHEN _fit['pooled'] IS NULL
            THEN 'values must be finite, and below 1e100 in magnitude' ELSE _bq_describe_normal_problem(_fit['pooled'])
        END,
        estimate := CASE WHEN _fit['pooled']['n'] > 0e0 THEN _fit['pooled']['mean'] END,
        df := nullif(_fit['pooled']['n'], 0e0) - 1e0,
        sigma := CASE WHEN _fit['pooled']['n'] > 1e0
            THEN sqrt(_fit['pooled']['sum_squares'] / (_fit['pooled']['n'] - 1e0))
        END
    )).list_transform(lambda _fit: struct_insert(
        _fit,
        scale := CASE WHEN _fit['problem'] IS NULL THEN _fit['skew_factor'] * _fit['sigma'] / sqrt(_fit['df'] + 1e0) END
    )).list_transform(lambda _fit: {
        'estimate': _fit['estimate'],
        'sd': CASE WHEN _fit['df'] > 2e0 THEN _fit['scale'] * sqrt(_fit['df'] / (_fit['df'] - 2e0)) END,
        'lower': _fit['estimate'] - _fit['half_width'] * _fit['scale'],
        'upper': _fit['estimate'] + _fit['half_width'] * _fit['scale'],
        'n': _fit['n'],
        'df': _fit['df'],
        'sigma': _fit['sigma'],
        'note': coalesce(_fit['problem'], CASE
            WHEN _fit['n'] = 0 THEN 'no data: this is the prior'
            WHEN _fit['df'] <= 2e0 THEN 'sd needs 4 values'
            WHEN _fit['skew_factor'] > 1e0 THEN 'widened, as the values are too skewed for their number'
            WHEN _fit['squared_skewness'] > greatest(25e0, _fit['n'] / 250e0)
                THEN 'the values are very skewed: if their tail is heavy, blb_mean allows for it'
        END)
    }));

-- The Student's t posterior of a mean, with its credible interval.
-- The variance is unknown too. NULLs are skipped. The default prior is flat in the mean and in the log of the variance,
-- which gives Student's t interval. An informed prior is an earlier sample: prior_n values with mean prior_mean and
-- standard deviation prior_sd. Pass all three or none.
-- Where the values are too skewed for their number, the interval is widened, and note says so.
-- Kind: aggregate
-- Returns: STRUCT of estimate (the posterior mean), sd, lower and upper (equal tails), n, df (degrees of freedom),
--   sigma (the standard deviation of single values), note.
-- Example: SELECT species, unnest(normal_posterior(body_mass_g)) FROM penguins GROUP BY species ORDER BY species
-- Stages:
--   reduce _bq_normal_reduce
--   merge _bq_normal_merge
--   finish _bq_normal_finish
CREATE OR REPLACE MACRO normal_posterior(x, prior_mean := NULL, prior_n := NULL, prior_sd := NULL, level := 0.95) AS
    _bq_normal_finish(_bq_normal_reduce(x), prior_mean, prior_n, prior_sd, level);
