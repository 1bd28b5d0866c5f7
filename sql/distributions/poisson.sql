-- The Poisson distribution. Its probabilities are a Gamma's, read as a function of the shape.

CREATE OR REPLACE MACRO _bq_check_rate(caller, rate) AS
    _bq_check(caller, rate, rate::DOUBLE BETWEEN 0 AND 1e15, 'rate must be a number from 0 to 1e15')::DOUBLE;

CREATE OR REPLACE MACRO _bq_poisson_logpmf_formula(k, rate) AS
    CASE
        WHEN k BETWEEN 0e0 AND 1e18 AND k = floor(k) THEN CASE WHEN k < 2e3 AND rate > 0e0
            THEN k * ln(rate) - rate - lgamma(k + 1e0) ELSE _bq_gamma_logpdf(rate, k + 1e0)
        END
        WHEN k + rate IS NOT NULL THEN -_bq_infinity()
    END;

CREATE OR REPLACE MACRO _bq_poisson_logpmf(k, rate) AS
    list_transform([{'k': k, 'rate': rate}],
        lambda _dcount: _bq_poisson_logpmf_formula(_dcount['k'], _dcount['rate']))[1];

-- P(X <= k) if sign is 1, P(X > k) if it is -1.
CREATE OR REPLACE MACRO _bq_poisson_tail(k, rate, sign) AS
    list_transform([{'k': floor(k), 'rate': rate}], lambda _dcount: CASE
        WHEN _dcount['k'] + _dcount['rate'] IS NULL THEN NULL
        WHEN _dcount['k'] < 0e0 THEN (1e0 - sign) / 2e0
        ELSE _bq_gamma_tail(_dcount['rate'], least(_dcount['k'], 1e18) + 1e0, -sign)
    END)[1];

-- Probability of exactly k under Poisson(rate). rate is the expected count. It is 0 where k is not a possible count.
-- Returns: DOUBLE.
-- Example: SELECT poisson_pmf(2, 3.5)
CREATE OR REPLACE MACRO poisson_pmf(k, rate) AS
    exp(_bq_poisson_logpmf(_bq_nan_to_null(k), _bq_check_rate('poisson_pmf', rate)));

-- Natural logarithm of poisson_pmf, accurate where that underflows.
-- Returns: DOUBLE; -inf outside the support.
-- Example: SELECT poisson_logpmf(2, 3.5)
CREATE OR REPLACE MACRO poisson_logpmf(k, rate) AS
    _bq_poisson_logpmf(_bq_nan_to_null(k), _bq_check_rate('poisson_logpmf', rate));

-- Probability of k or fewer under Poisson(rate).
-- Returns: DOUBLE.
-- Example: SELECT poisson_cdf(2, 3.5)
CREATE OR REPLACE MACRO poisson_cdf(k, rate) AS
    _bq_poisson_tail(_bq_nan_to_null(k), _bq_check_rate('poisson_cdf', rate), 1e0);

-- Probability of more than k under Poisson(rate). It keeps its precision where 1 - poisson_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT poisson_sf(2, 3.5)
CREATE OR REPLACE MACRO poisson_sf(k, rate) AS
    _bq_poisson_tail(_bq_nan_to_null(k), _bq_check_rate('poisson_sf', rate), -1e0);

-- The smallest count at which poisson_cdf reaches q.
-- Returns: DOUBLE, with an integer value; inf where q is 1.
-- Example: SELECT poisson_quantile(0.975, 3.5)
CREATE OR REPLACE MACRO poisson_quantile(q, rate) AS
    _bq_binomial_quantile(
        _bq_check_q('poisson_quantile', q), _bq_infinite_shape(), _bq_check_rate('poisson_quantile', rate)
            / _bq_infinite_shape()
    );

-- A repeatable draw from Poisson(rate). key identifies the row and stream the variable, with values of any type. The
-- same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: BIGINT; NULL if any argument is NULL.
-- Example: SELECT i, poisson_random(3.5, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO poisson_random(rate, key, stream, seed := 0) AS
    _bq_binomial_quantile(
        _bq_family_draw('poisson', key, stream, seed), _bq_infinite_shape(), _bq_check_rate('poisson_random', rate)
            / _bq_infinite_shape()
    )::BIGINT;
