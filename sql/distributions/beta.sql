-- The Beta distribution.

-- Subtracting lgammas is faster than the general method, and accurate to eleven digits while the shapes are small.
CREATE OR REPLACE MACRO _bq_beta_logpdf_formula(x, a, b) AS
    CASE
        WHEN x > 0e0 AND x < 1e0 THEN CASE WHEN a + b < 2e3
            THEN (a - 1e0) * ln(x) + (b - 1e0) * ln(1e0 - x) + (lgamma(a + b) - lgamma(a) - lgamma(b))
            ELSE _bq_beta_side_logpdf([_bq_beta_side(x / (1e0 - x), ln(x / (1e0 - x)), a, b)]) - ln(x * (1e0 - x))
        END
        WHEN x + a + b IS NULL THEN NULL
        WHEN x = 0e0 THEN _bq_logpdf_at_edge(a, ln(b))
        WHEN x = 1e0 THEN _bq_logpdf_at_edge(b, ln(a))
        ELSE -_bq_infinity()
    END;

CREATE OR REPLACE MACRO _bq_beta_logpdf(x, a, b) AS
    list_transform(
        [{'x': _bq_double(x), 'a': _bq_double(a), 'b': _bq_double(b)}],
        lambda _dv: _bq_beta_logpdf_formula(_dv['x'], _dv['a'], _dv['b'])
    )[1];

-- The limit of a log density that behaves as x^(shape - 1).
CREATE OR REPLACE MACRO _bq_logpdf_at_edge(shape, if_flat) AS
    CASE WHEN shape = 1e0 THEN if_flat ELSE (1e0 - shape) * _bq_infinity() END;

-- The lower tail if sign is 1, the upper if it is -1.
CREATE OR REPLACE MACRO _bq_beta_tail(x, a, b, sign) AS
    _bq_beta_side_tail(list_transform(
        [{
            'odds': list_transform([_bq_double(x)], lambda _dx: CASE
                WHEN _dx <= 0e0 THEN 0e0 WHEN _dx >= 1e0 THEN _bq_infinity() ELSE _dx / (1e0 - _dx)
            END)[1],
            'a': _bq_double(a),
            'b': _bq_double(b)
        }],
        lambda _dv: _bq_beta_side(_dv['odds'], _bq_ln(_dv['odds']), _dv['a'], _dv['b'], (1e0 - sign) / 2e0, sign)
    ));

CREATE OR REPLACE MACRO _bq_beta_cdf(x, a, b) AS _bq_beta_tail(x, a, b, 1e0);

CREATE OR REPLACE MACRO _bq_beta_sf(x, a, b) AS _bq_beta_tail(x, a, b, -1e0);

CREATE OR REPLACE MACRO _bq_beta_quantile(p, a, b) AS _bq_logistic(_bq_logit_beta_quantile(p, a, b));

-- Density of Beta(alpha, beta) at x. Its mean is alpha / (alpha + beta).
-- Returns: DOUBLE.
-- Example: SELECT beta_pdf(0.1, 14, 88)
CREATE OR REPLACE MACRO beta_pdf(x, alpha, beta) AS
    exp(_bq_beta_logpdf(_bq_nan_to_null(x), _bq_check_shape('beta_pdf', 'alpha', alpha),
        _bq_check_shape('beta_pdf', 'beta', beta)));

-- Natural logarithm of beta_pdf, accurate where that underflows.
-- Returns: DOUBLE; -inf outside the support.
-- Example: SELECT beta_logpdf(0.1, 14, 88)
CREATE OR REPLACE MACRO beta_logpdf(x, alpha, beta) AS
    _bq_beta_logpdf(_bq_nan_to_null(x), _bq_check_shape('beta_logpdf', 'alpha', alpha),
        _bq_check_shape('beta_logpdf', 'beta', beta));

-- Probability of a value up to x under Beta(alpha, beta).
-- Returns: DOUBLE.
-- Example: SELECT beta_cdf(0.1, 14, 88)
CREATE OR REPLACE MACRO beta_cdf(x, alpha, beta) AS
    _bq_beta_cdf(_bq_nan_to_null(x), _bq_check_shape('beta_cdf', 'alpha', alpha),
        _bq_check_shape('beta_cdf', 'beta', beta));

-- Probability of a value above x under Beta(alpha, beta). It keeps its precision where 1 - beta_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT beta_sf(0.1, 14, 88)
CREATE OR REPLACE MACRO beta_sf(x, alpha, beta) AS
    _bq_beta_sf(_bq_nan_to_null(x), _bq_check_shape('beta_sf', 'alpha', alpha),
        _bq_check_shape('beta_sf', 'beta', beta));

-- The value with probability q below it under Beta(alpha, beta).
-- Returns: DOUBLE.
-- Example: SELECT beta_quantile(0.975, 14, 88)
CREATE OR REPLACE MACRO beta_quantile(q, alpha, beta) AS
    _bq_beta_quantile(
        _bq_check_q('beta_quantile', q),
        _bq_check_shape('beta_quantile', 'alpha', alpha), _bq_check_shape('beta_quantile', 'beta', beta)
    );

-- A repeatable draw from Beta(alpha, beta). key identifies the row and stream the variable, with values of any type.
-- The same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: DOUBLE; NULL if any argument is NULL.
-- Example: SELECT i, beta_random(14, 88, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO beta_random(alpha, beta, key, stream, seed := 0) AS
    _bq_beta_quantile(
        _bq_family_draw('beta', key, stream, seed),
        _bq_check_shape('beta_random', 'alpha', alpha), _bq_check_shape('beta_random', 'beta', beta)
    );
