-- A macro takes OVER only if its own body has exactly one aggregate. On a Python connection, a native aggregate
-- therefore stands in for the several sums of each posterior. A kernel reads NaN as NULL, so an invalid row is passed
-- as an infinity.

-- Aggregate: posteriors.sums(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE[]

-- Aggregate: posteriors.moments(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE[]

-- y if the row is valid, an infinity if it is not, and NULL if y or other is NULL.
CREATE OR REPLACE MACRO _bq_mark_invalid(y, other, is_valid) AS
    CASE WHEN is_valid THEN y WHEN y + other IS NOT NULL THEN _bq_infinity() END;

CREATE OR REPLACE MACRO _bq_replace_nan(x) AS CASE WHEN isnan(x) THEN _bq_infinity() ELSE x END;

-- The state of _bq_reduce_counts, from that of the kernel.
CREATE OR REPLACE MACRO _bq_unpack_counts(sums) AS
    [sums].list_transform(lambda _sums: {
        'row_count': coalesce(_sums[1], 0e0),
        'y': CASE WHEN isinf(_sums[2]) THEN 'NaN'::DOUBLE ELSE coalesce(_sums[2], 0e0) END,
        't': coalesce(_sums[3], 0e0), 'yy': _sums[4], 'yt': _sums[5], 'tt': _sums[6]
    })[1];

-- The row count, sums and covariances, from the state of the kernel posteriors.moments.
CREATE OR REPLACE MACRO _bq_unpack_moments(state) AS
    [state].list_transform(lambda _s: {
        'n': _s[1], 'origin_y': _s[2], 'sum_y': _s[1] * _s[2] + _s[5], 'sum_t': _s[1] * _s[3] + _s[6],
        'sum_z': _s[1] * _s[4] + _s[7], 'y': _s[5] / _s[1], 't': _s[6] / _s[1], 'z': _s[7] / _s[1], 'yy': _s[8] / _s[1],
        'yt': _s[9] / _s[1], 'tt': _s[10] / _s[1], 'yz': _s[11] / _s[1], 'tz': _s[12] / _s[1], 'zz': _s[13] / _s[1],
        'yyy': _s[14] / _s[1]
    }).list_transform(lambda _m: {
        'n': _m['n'], 'sum_y': _m['sum_y'], 'sum_t': _m['sum_t'], 'sum_z': _m['sum_z'],
        'cov_yy': abs(_m['yy'] - _m['y'] * _m['y']), 'cov_yt': _m['yt'] - _m['y'] * _m['t'],
        'cov_tt': abs(_m['tt'] - _m['t'] * _m['t']), 'cov_yz': _m['yz'] - _m['y'] * _m['z'],
        'cov_tz': _m['tz'] - _m['t'] * _m['z'], 'cov_zz': abs(_m['zz'] - _m['z'] * _m['z']),
        'cov_y_y2': _m['yyy'] - _m['y'] * _m['yy'] + 2e0 * _m['origin_y'] * (_m['yy'] - _m['y'] * _m['y'])
    })[1];

CREATE OR REPLACE TEMP MACRO beta_posterior(
    successes, trials := 1, prior_alpha := 1, prior_beta := 1, level := 0.95, independent_trials := false
) AS
    _bq_beta_finish(
        _bq_unpack_counts(_py_posteriors_sums(
            CASE WHEN typeof(successes) = 'BOOLEAN' THEN _bq_cast_trial(successes, trials) ELSE _bq_mark_invalid(
                successes::DOUBLE, trials::DOUBLE, _bq_is_valid_success_count(successes::DOUBLE, trials::DOUBLE)
            ) END,
            _bq_replace_nan(trials::DOUBLE), 1e0
        )),
        prior_alpha, prior_beta, level, independent_trials
    ),
(successes BOOLEAN) AS _bq_summarize_packed_trials(sum(_bq_pack_trial(successes)));

CREATE OR REPLACE TEMP MACRO poisson_posterior(
    count, exposure := 1, prior_shape := 1, prior_rate := 0, level := 0.95
) AS
    _bq_poisson_finish(
        _bq_unpack_counts(_py_posteriors_sums(
            _bq_mark_invalid(
                count::DOUBLE, exposure::DOUBLE, _bq_is_valid_event_count(count::DOUBLE, exposure::DOUBLE)
            ),
            _bq_replace_nan(exposure::DOUBLE), 1e0
        )),
        prior_shape, prior_rate, level
    );

CREATE OR REPLACE TEMP MACRO normal_posterior(
    x, prior_mean := NULL, prior_n := NULL, prior_sd := NULL, level := 0.95
) AS
    _bq_normal_finish(
        [_bq_unpack_moments(
            _py_posteriors_moments(_bq_mark_invalid(x::DOUBLE, 0e0, abs(x::DOUBLE) < 1e100), 0e0, 0e0)
        )].list_transform(lambda _m: {
            'n': coalesce(_m['n'], 0e0)::BIGINT,
            'mean': CASE WHEN isinf(_m['sum_y']) THEN 'NaN'::DOUBLE ELSE _m['sum_y'] / _m['n'] END,
            'variance': _m['cov_yy'], 'cov_x_x2': _m['cov_y_y2']
        })[1],
        prior_mean, prior_n, prior_sd, level
    );

CREATE OR REPLACE TEMP MACRO rating_posterior(
    stars, max_stars := 5, weight := 1, prior_alpha := NULL, prior_counts := NULL, level := 0.95
) AS
    _bq_rating_finish(
        [_bq_unpack_counts(_py_posteriors_sums(
            _bq_mark_invalid(stars::DOUBLE - 1e0, weight::DOUBLE, _bq_is_valid_rating(stars, max_stars, weight)),
            1e0, _bq_replace_nan(weight::DOUBLE)
        ))].list_transform(
            lambda _sums: {'n': _sums['t'], 'steps': _sums['y'], 'squares': coalesce(_sums['yy'], 0e0)}
        )[1],
        max_stars, prior_alpha, prior_counts, level
    );
