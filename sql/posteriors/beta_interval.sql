-- The equal-tailed interval of a Beta distribution, which every conjugate posterior uses.

-- Kernel: posteriors.beta_interval.compute_intervals -> STRUCT(lower DOUBLE, upper DOUBLE)

-- Returns {lower, upper} for a list of one STRUCT with alpha, beta and level. The upper bound is a lower quantile of
-- 1 - x, so one copy of the root search serves both.
CREATE OR REPLACE MACRO _bq_bound_beta(fits) AS
    [
        _bq_beta_searches(list_transform(fits, lambda _fit: [
            {'p': (1e0 - _fit['level']) / 2e0, 'shapes': [_fit['alpha'], _fit['beta']], 'sign': 1e0},
            {'p': (1e0 - _fit['level']) / 2e0, 'shapes': [_fit['beta'], _fit['alpha']], 'sign': -1e0}
        ])[1]).list_transform(lambda _search: _bq_beta_root(_search, _search['a'], _search['b']))
    ].list_transform(
        lambda _roots: {'lower': _bq_logistic(_bq_unscaled(_roots[1])), 'upper': _bq_logistic(_bq_unscaled(_roots[2]))}
    )[1];

CREATE OR REPLACE TEMP MACRO _bq_bound_beta(fits) AS
    list_transform(
        fits, lambda _fit: _py_posteriors_beta_interval_compute_intervals(_fit['alpha'], _fit['beta'], _fit['level'])
    )[1];

-- The equal-tailed interval of Beta(alpha, beta) with probability level.
CREATE OR REPLACE MACRO _bq_beta_interval(alpha, beta, level) AS
    _bq_bound_beta([{'alpha': _bq_double(alpha), 'beta': _bq_double(beta), 'level': _bq_double(level)}]);

-- The only element of results. The CASE always holds: it keeps the optimizer from searching the whole expression for
-- common subexpressions, once for each field of an unnest(). guard is any small expression that is not constant.
CREATE OR REPLACE MACRO _bq_take_result(guard, results) AS (CASE WHEN len([guard]) = 1 THEN results END)[1];

-- The same list, with the interval added as bounds. Evaluating fits twice plans faster than a lambda around the search.
CREATE OR REPLACE MACRO _bq_add_beta_bounds(fits) AS [struct_insert(fits[1], bounds := _bq_bound_beta(fits))];

CREATE OR REPLACE TEMP MACRO _bq_add_beta_bounds(fits) AS
    list_transform(fits, lambda _fit: struct_insert(
        _fit, bounds := _py_posteriors_beta_interval_compute_intervals(_fit['alpha'], _fit['beta'], _fit['level'])
    ));
