-- Pieces that every distribution shares. Lambda variables in this directory start with _d.
--
-- DuckDB inlines a macro's argument at each use. Where that would be costly, list_transform([value], lambda ...)[1]
-- binds it to a name. DuckDB 2.0 plans a lambda's body twice for each lambda around it, so steps are chained, each
-- taking the list that the last one made, rather than nested. Literals such as 1e0 are DOUBLE, which saves a cast.
-- A macro whose name ends in _formula repeats its arguments; the one without that suffix binds them first.

-- CREATE MACRO binds a body until it meets an operator on a parameter. A cast would let it go on to bind it all.
CREATE OR REPLACE MACRO _bq_double(x) AS 1e0 * x;

CREATE OR REPLACE MACRO _bq_infinity() AS 'inf'::DOUBLE;

-- DuckDB 1.5 raises an error for ln(0).
CREATE OR REPLACE MACRO _bq_ln(x) AS CASE WHEN x > 0e0 THEN ln(x) WHEN x <= 0e0 THEN -_bq_infinity() END;

-- ln(1 + x) and exp(x) - 1, to full precision near zero.
CREATE OR REPLACE MACRO _bq_log1p(x) AS 2e0 * asinh(x / (2e0 * sqrt(1e0 + x)));

CREATE OR REPLACE MACRO _bq_expm1(x) AS tanh(x / 2e0) * (exp(x) + 1e0);

-- ln(1 + x) for x from -1 to about 100, with x evaluated once.
CREATE OR REPLACE MACRO _bq_small_log1p(x) AS 2e0 * atanh(1e0 / (1e0 + 2e0 / x));

CREATE OR REPLACE MACRO _bq_logistic(t) AS 1e0 / (1e0 + exp(-t));

-- A Gamma variable is this many times the odds of a Beta whose second shape is this large, and a Poisson count is a
-- binomial one with this many trials. The difference is far below rounding error.
CREATE OR REPLACE MACRO _bq_infinite_shape() AS 1e30;

-- A number in (0, 1). DuckDB combines the hashes of several values weakly, so each combination is hashed again.
-- The text keeps the all-zero input from hashing to zero.
CREATE OR REPLACE MACRO _bq_uniform_draw(key, stream, seed) AS
    CASE WHEN key IS NOT NULL AND stream IS NOT NULL AND seed IS NOT NULL
        THEN ((hash(xor(
            _bq_hash(key), hash(xor(_bq_hash(stream), hash(hash(seed, 'bayesql'))))
        )) >> 12)::DOUBLE + 0.5e0) / 4503599627370496e0
    END;

-- Each family has streams of its own, so draws from two families are independent whatever streams the user picks.
CREATE OR REPLACE MACRO _bq_family_draw(family, key, stream, seed) AS
    _bq_uniform_draw(key, stream, CASE WHEN seed IS NOT NULL THEN hash(hash(seed), family) END);
