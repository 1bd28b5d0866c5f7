-- The binomial distribution. Its probabilities are a Beta's, read as a function of the shapes.

CREATE OR REPLACE MACRO _bq_check_trials(caller, n) AS
    _bq_check(
        caller, n, n::DOUBLE BETWEEN 0 AND 1e15 AND n::DOUBLE = floor(n::DOUBLE),
        'n must be an integer from 0 to 1e15'
    )::DOUBLE;

CREATE OR REPLACE MACRO _bq_binomial_logpmf_formula(k, n, p) AS
    CASE
        WHEN k > 0e0 AND k < n AND k = floor(k) THEN CASE WHEN n < 2e3 AND p > 0e0 AND p < 1e0
            THEN k * ln(p) + (n - k) * ln(1e0 - p) + (lgamma(n + 1e0) - lgamma(k + 1e0) - lgamma(n - k + 1e0))
            ELSE _bq_beta_logpdf(p, k + 1e0, n - k + 1e0) - ln(n + 1e0)
        END
        WHEN k + n + p IS NULL THEN NULL
        WHEN k = 0e0 AND p < 1e0 THEN n * _bq_log1p(-p)
        WHEN k = n AND p > 0e0 THEN n * ln(p)
        ELSE -_bq_infinity()
    END;

CREATE OR REPLACE MACRO _bq_binomial_logpmf(k, n, p) AS
    list_transform(
        [{'k': k, 'n': n, 'p': p}],
            lambda _dcount: _bq_binomial_logpmf_formula(_dcount['k'], _dcount['n'], _dcount['p'])
    )[1];

-- P(X <= k) if sign is 1, P(X > k) if it is -1.
CREATE OR REPLACE MACRO _bq_binomial_tail(k, n, p, sign) AS
    list_transform([{'k': floor(k), 'n': n, 'p': p}], lambda _dcount: CASE
        WHEN _dcount['k'] + _dcount['n'] + _dcount['p'] IS NULL THEN NULL
        WHEN _dcount['k'] < 0e0 THEN (1e0 - sign) / 2e0
        WHEN _dcount['k'] >= _dcount['n'] THEN (1e0 + sign) / 2e0
        ELSE _bq_beta_tail(_dcount['p'], _dcount['k'] + 1e0, _dcount['n'] - _dcount['k'], -sign)
    END)[1];

-- One probe of the search for a quantile, which lies above low and at most at high. Strides double until the quantile
-- is bracketed, then halve.
CREATE OR REPLACE MACRO _bq_binomial_probe(search, goal) AS
    CASE
        WHEN search['high'] - search['low'] <= 1e0 THEN search
        WHEN _bq_beta_side_tail([_bq_beta_side(
            goal['odds'], goal['t'], search['k'] + 1e0, goal['n'] - search['k'], goal['base'], -1e0
        )]) >= goal['tail'] THEN {
            'low': search['low'],
            'high': search['k'],
            'k': greatest(search['k'] - search['stride'], floor((search['low'] + search['k']) / 2e0)),
            'stride': 2e0 * search['stride']
        }
        ELSE {
            'low': search['k'],
            'high': search['high'],
            'k': least(search['k'] + search['stride'], floor((search['k'] + search['high']) / 2e0)),
            'stride': 2e0 * search['stride']
        }
    END;

-- Above the median the search compares minus the upper tail with q - 1, which keeps their precision. The tolerance lets
-- a probability that equals q, but for rounding, count as reaching it.
CREATE OR REPLACE MACRO _bq_binomial_goal(q, n, p) AS {
    'n': n,
    'p': p,
    'odds': p / (1e0 - p),
    't': _bq_ln(p / (1e0 - p)),
    'base': (q <= 0.5e0)::DOUBLE,
    'tail': CASE WHEN q > 0.5e0
        THEN (q - 1e0) * (1e0 + 1e-11) - least(1e-16, (1e0 - q) / 1e6)
        ELSE q * (1e0 - 1e-11)
    END,
    'z': _bq_normal_quantile(q)
};

-- The search starts from the Cornish-Fisher expansion, whose error is below 2 + z^2 / 2.
CREATE OR REPLACE MACRO _bq_binomial_search(goal, z, n, p) AS
    list_reduce(
        list_resize([{
            'low': -1e0,
            'high': n,
            'k': greatest(0e0, least(n - 1e0, round(
                n * p + z * sqrt(n * p * (1e0 - p)) + (z * z - 1e0) * (1e0 - 2e0 * p) / 6e0
            ))),
            'stride': 1e0
        }], (4e0 + 2e0 * log2(2e0 + z * z / 2e0))::BIGINT),
        lambda _dsearch, _dunused: _bq_binomial_probe(_dsearch, goal)
    )['high'];

CREATE OR REPLACE MACRO _bq_binomial_quantile(q, n, p) AS
    list_transform(
        list_transform(
            [{'q': _bq_double(q), 'n': n, 'p': p}],
            lambda _dcount: _bq_binomial_goal(_dcount['q'], _dcount['n'], _dcount['p'])
        ),
        lambda _dgoal: CASE
            WHEN _dgoal['z'] + _dgoal['n'] + _dgoal['p'] IS NULL THEN NULL
            WHEN _dgoal['z'] = -_bq_infinity() OR _dgoal['p'] = 0e0 THEN 0e0
            WHEN _dgoal['z'] = _bq_infinity()
                THEN CASE WHEN _dgoal['n'] = _bq_infinite_shape() THEN _bq_infinity() ELSE _dgoal['n'] END
            ELSE _bq_binomial_search(_dgoal, _dgoal['z'], _dgoal['n'], _dgoal['p'])
        END
    )[1];

-- Probability of exactly k under Binomial(n, p). That is the number of successes in n trials, each with probability p.
-- It is 0 where k is not a possible count.
-- Returns: DOUBLE.
-- Example: SELECT binomial_pmf(13, 100, 0.1)
CREATE OR REPLACE MACRO binomial_pmf(k, n, p) AS
    exp(_bq_binomial_logpmf(
        _bq_nan_to_null(k), _bq_check_trials('binomial_pmf', n), _bq_check_probability('binomial_pmf', 'p', p)
    ));

-- Natural logarithm of binomial_pmf, accurate where that underflows.
-- Returns: DOUBLE; -inf outside the support.
-- Example: SELECT binomial_logpmf(13, 100, 0.1)
CREATE OR REPLACE MACRO binomial_logpmf(k, n, p) AS
    _bq_binomial_logpmf(
        _bq_nan_to_null(k), _bq_check_trials('binomial_logpmf', n), _bq_check_probability('binomial_logpmf', 'p', p)
    );

-- Probability of k or fewer under Binomial(n, p).
-- Returns: DOUBLE.
-- Example: SELECT binomial_cdf(13, 100, 0.1)
CREATE OR REPLACE MACRO binomial_cdf(k, n, p) AS
    _bq_binomial_tail(
        _bq_nan_to_null(k), _bq_check_trials('binomial_cdf', n), _bq_check_probability('binomial_cdf', 'p', p), 1e0
    );

-- Probability of more than k under Binomial(n, p). It keeps its precision where 1 - binomial_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT binomial_sf(13, 100, 0.1)
CREATE OR REPLACE MACRO binomial_sf(k, n, p) AS
    _bq_binomial_tail(
        _bq_nan_to_null(k), _bq_check_trials('binomial_sf', n), _bq_check_probability('binomial_sf', 'p', p), -1e0
    );

-- The smallest count at which binomial_cdf reaches q.
-- Returns: DOUBLE, with an integer value.
-- Example: SELECT binomial_quantile(0.975, 100, 0.1)
CREATE OR REPLACE MACRO binomial_quantile(q, n, p) AS
    _bq_binomial_quantile(
        _bq_check_q('binomial_quantile', q),
        _bq_check_trials('binomial_quantile', n), _bq_check_probability('binomial_quantile', 'p', p)
    );

-- A repeatable draw from Binomial(n, p). key identifies the row and stream the variable, with values of any type. The
-- same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: BIGINT; NULL if any argument is NULL.
-- Example: SELECT i, binomial_random(100, 0.1, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO binomial_random(n, p, key, stream, seed := 0) AS
    _bq_binomial_quantile(
        _bq_family_draw('binomial', key, stream, seed),
        _bq_check_trials('binomial_random', n), _bq_check_probability('binomial_random', 'p', p)
    )::BIGINT;
