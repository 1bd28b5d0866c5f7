-- The uniform distribution on a closed interval.

CREATE OR REPLACE MACRO _bq_check_uniform_width(caller, low, high) AS
    CASE WHEN NOT (low::DOUBLE < high::DOUBLE AND isfinite(high::DOUBLE - low::DOUBLE))
        THEN _bq_check(
            caller, [low::DOUBLE, high::DOUBLE], false, 'low and high must be finite, with low below high'
        )[1]
        ELSE high::DOUBLE - low::DOUBLE
    END;

CREATE OR REPLACE MACRO _bq_uniform_density(caller, x, low, high) AS
    (nullif(x::DOUBLE, 'NaN'::DOUBLE) BETWEEN low::DOUBLE AND high::DOUBLE)::DOUBLE
        / _bq_check_uniform_width(caller, low, high);

-- The fraction of the interval that distance covers. least() and greatest() would ignore a NULL.
CREATE OR REPLACE MACRO _bq_uniform_fraction(caller, distance, low, high) AS
    list_transform(
        [distance / _bq_check_uniform_width(caller, low, high)],
        lambda _dfraction: CASE WHEN NOT isnan(_dfraction) THEN least(greatest(_dfraction, 0e0), 1e0) END
    )[1];

-- Density of Uniform(low, high) at x. Both ends are included.
-- Returns: DOUBLE.
-- Example: SELECT uniform_pdf(0.15, 0, 0.2)
CREATE OR REPLACE MACRO uniform_pdf(x, low, high) AS _bq_uniform_density('uniform_pdf', x, low, high);

-- Natural logarithm of uniform_pdf, accurate where that underflows.
-- Returns: DOUBLE; -inf outside the support.
-- Example: SELECT uniform_logpdf(0.15, 0, 0.2)
CREATE OR REPLACE MACRO uniform_logpdf(x, low, high) AS _bq_ln(_bq_uniform_density('uniform_logpdf', x, low, high));

-- Probability of a value up to x under Uniform(low, high).
-- Returns: DOUBLE.
-- Example: SELECT uniform_cdf(0.15, 0, 0.2)
CREATE OR REPLACE MACRO uniform_cdf(x, low, high) AS
    _bq_uniform_fraction('uniform_cdf', x::DOUBLE - low::DOUBLE, low, high);

-- Probability of a value above x under Uniform(low, high). It keeps its precision where 1 - uniform_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT uniform_sf(0.15, 0, 0.2)
CREATE OR REPLACE MACRO uniform_sf(x, low, high) AS
    _bq_uniform_fraction('uniform_sf', high::DOUBLE - x::DOUBLE, low, high);

-- The value with probability q below it under Uniform(low, high).
-- Returns: DOUBLE.
-- Example: SELECT uniform_quantile(0.975, 0, 0.2)
CREATE OR REPLACE MACRO uniform_quantile(q, low, high) AS
    low::DOUBLE
    + _bq_check_q('uniform_quantile', q) * _bq_check_uniform_width('uniform_quantile', low, high);

-- A repeatable draw from Uniform(low, high). key identifies the row and stream the variable, with values of any type.
-- The same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: DOUBLE; NULL if any argument is NULL.
-- Example: SELECT i, uniform_random(0, 0.2, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO uniform_random(low, high, key, stream, seed := 0) AS
    low::DOUBLE
    + _bq_family_draw('uniform', key, stream, seed) * _bq_check_uniform_width('uniform_random', low, high);
