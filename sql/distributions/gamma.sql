-- The Gamma distribution. The private macros have rate 1.

-- Relative to the density at the mean, so that nothing large cancels.
CREATE OR REPLACE MACRO _bq_gamma_large_logpdf(x, a) AS
    (a - 1e0) * _bq_small_log1p((x - a) / a) - (x - a) - 0.5e0 * ln(a) - _bq_stirling_remainder(a);

-- The textbook form is accurate to eleven digits for a small shape, and far from the mean.
CREATE OR REPLACE MACRO _bq_gamma_logpdf_formula(x, a) AS
    CASE
        WHEN x > 0e0 AND x < _bq_infinity() THEN CASE WHEN a < 2e3 OR abs(x / a - 1e0) > 0.5e0
            THEN (a - 1e0) * ln(x) - x - lgamma(a)
            ELSE _bq_gamma_large_logpdf(x, a)
        END
        WHEN x + a IS NULL THEN NULL
        WHEN x = 0e0 THEN _bq_logpdf_at_edge(a, 0e0)
        ELSE -_bq_infinity()
    END;

-- The log density of Gamma(shape, 1) at x.
CREATE OR REPLACE MACRO _bq_gamma_logpdf(x, shape) AS
    list_transform(
        [{'x': _bq_double(x), 'a': _bq_double(shape)}], lambda _dv: _bq_gamma_logpdf_formula(_dv['x'], _dv['a'])
    )[1];

-- The lower tail if sign is 1, the upper if it is -1.
CREATE OR REPLACE MACRO _bq_gamma_tail(x, shape, sign) AS
    _bq_beta_side_tail(list_transform(
        list_transform([{'x': _bq_double(x), 'a': _bq_double(shape)}], lambda _dv: {
            'odds': CASE WHEN _dv['x'] <= 0e0 THEN 0e0 ELSE _dv['x'] / _bq_infinite_shape() END,
            't': _bq_ln(_dv['x']) - ln(_bq_infinite_shape()),
            'a': _dv['a']
        }),
        lambda _dv: _bq_beta_side(_dv['odds'], _dv['t'], _dv['a'], _bq_infinite_shape(), (1e0 - sign) / 2e0, sign)
    ));

CREATE OR REPLACE MACRO _bq_gamma_cdf(x, shape) AS _bq_gamma_tail(x, shape, 1e0);

CREATE OR REPLACE MACRO _bq_gamma_sf(x, shape) AS _bq_gamma_tail(x, shape, -1e0);

CREATE OR REPLACE MACRO _bq_gamma_quantile(p, shape) AS
    exp(_bq_logit_beta_quantile(p, shape, _bq_infinite_shape()) + ln(_bq_infinite_shape()));

CREATE OR REPLACE MACRO _bq_gamma_rate_logpdf(caller, x, shape, rate) AS
    _bq_gamma_logpdf(_bq_nan_to_null(x) * _bq_check_positive(caller, 'rate', rate),
        _bq_check_shape(caller, 'shape', shape))
    + _bq_ln(rate::DOUBLE);

-- Density of Gamma(shape, rate) at x. Its mean is shape / rate.
-- Returns: DOUBLE.
-- Example: SELECT gamma_pdf(2.5, 3, 2)
CREATE OR REPLACE MACRO gamma_pdf(x, shape, rate) AS exp(_bq_gamma_rate_logpdf('gamma_pdf', x, shape, rate));

-- Natural logarithm of gamma_pdf, accurate where that underflows.
-- Returns: DOUBLE; -inf outside the support.
-- Example: SELECT gamma_logpdf(2.5, 3, 2)
CREATE OR REPLACE MACRO gamma_logpdf(x, shape, rate) AS _bq_gamma_rate_logpdf('gamma_logpdf', x, shape, rate);

-- Probability of a value up to x under Gamma(shape, rate).
-- Returns: DOUBLE.
-- Example: SELECT gamma_cdf(2.5, 3, 2)
CREATE OR REPLACE MACRO gamma_cdf(x, shape, rate) AS
    _bq_gamma_cdf(_bq_nan_to_null(x) * _bq_check_positive('gamma_cdf', 'rate', rate),
        _bq_check_shape('gamma_cdf', 'shape', shape));

-- Probability of a value above x under Gamma(shape, rate). It keeps its precision where 1 - gamma_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT gamma_sf(2.5, 3, 2)
CREATE OR REPLACE MACRO gamma_sf(x, shape, rate) AS
    _bq_gamma_sf(_bq_nan_to_null(x) * _bq_check_positive('gamma_sf', 'rate', rate),
        _bq_check_shape('gamma_sf', 'shape', shape));

-- The value with probability q below it under Gamma(shape, rate).
-- Returns: DOUBLE.
-- Example: SELECT gamma_quantile(0.975, 3, 2)
CREATE OR REPLACE MACRO gamma_quantile(q, shape, rate) AS
    _bq_gamma_quantile(_bq_check_q('gamma_quantile', q), _bq_check_shape('gamma_quantile', 'shape', shape))
    / _bq_check_positive('gamma_quantile', 'rate', rate);

-- A repeatable draw from Gamma(shape, rate). key identifies the row and stream the variable, with values of any type.
-- The same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: DOUBLE; NULL if any argument is NULL.
-- Example: SELECT i, gamma_random(3, 2, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO gamma_random(shape, rate, key, stream, seed := 0) AS
    _bq_gamma_quantile(_bq_family_draw('gamma', key, stream, seed), _bq_check_shape('gamma_random', 'shape', shape))
    / _bq_check_positive('gamma_random', 'rate', rate);
