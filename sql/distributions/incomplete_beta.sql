-- The incomplete beta function, which gives the tails of the Beta, Gamma, Student t, binomial and Poisson
-- distributions. docs/methods/distributions.md derives it.
--
-- A point x is given by its odds, x / (1 - x), which keep their precision at both ends, and by t, their logarithm,
-- which is still finite where the odds underflow. The macros here repeat their arguments, so bind those first.

-- The point, expressed for its nearer tail, where the methods below converge: the lower tail of Beta(a, b), or else
-- that of Beta(b, a) at 1 - x. The requested value, base + sign * P(X <= x), is then base + sign * that tail.
CREATE OR REPLACE MACRO _bq_beta_side(odds, t, a, b, base := 0e0, sign := 1e0) AS
    CASE WHEN odds * (b + 2e0) > a + 2e0
        THEN {'odds': 1e0 / odds, 't': -t, 'shapes': [b, a], 'base': base + sign, 'sign': -sign}
        ELSE {'odds': odds, 't': t, 'shapes': [a, b], 'base': base, 'sign': sign}
    END;

-- (a + b) times the distance from x up to the mean, which is also the slope of the log density of t.
CREATE OR REPLACE MACRO _bq_beta_slope(odds, a, b) AS (a - b * odds) / (1e0 + odds);

-- lgamma(a) - (a - 1/2) ln(a) + a: the remainder of Stirling's formula, plus ln(2 pi) / 2.
CREATE OR REPLACE MACRO _bq_stirling_remainder(a) AS
    CASE WHEN a > 100e0
        THEN 0.9189385332046728e0 + (1e0 - 1e0 / (30e0 * a * a)) / (12e0 * a)
        ELSE lgamma(a) - (a - 0.5e0) * ln(a) + a
    END;

-- The log density of t, ln(x^a (1 - x)^b / B(a, b)), is its value at the mean plus the drop from there. Subtracting
-- lgammas instead would lose six digits at shapes of 1e9.
CREATE OR REPLACE MACRO _bq_beta_log_peak(a, b) AS
    _bq_stirling_remainder(a + b) - _bq_stirling_remainder(a) - _bq_stirling_remainder(b) - 0.5e0
        * ln(1e0 / a + 1e0 / b);

-- ln(x^a (1 - x)^b) minus its value at the mean a / (a + b), for odds = x / (1 - x) and t = ln(odds).
CREATE OR REPLACE MACRO _bq_beta_log_drop(odds, t, a, b) AS
    a * CASE WHEN odds * (a + b + b) > a
        THEN _bq_small_log1p(-_bq_beta_slope(odds, a, b) / a)
        ELSE t + ln((1e0 + b / a) / (1e0 + odds))
    END
    + b * _bq_log1p(_bq_beta_slope(odds, a, b) / b);

-- The number of terms, from a bound fitted over the shapes that use the fraction. A precision_factor of 6.8 gives
-- twelve digits; a quantile needs fewer, since large shapes shrink its error.
-- The fraction terminates where b is an integer.
CREATE OR REPLACE MACRO _bq_beta_fraction_length(odds, a, b, precision_factor) AS
    least(
        2.5e0 + (5e0 + precision_factor * cbrt(least(a, b)) + 46e0 / ((1e0 + 1e0 / odds) * (1e0 + b)))
            / greatest(1e0, 1e0 + (a - b * odds) / sqrt(4e0 * (a + b) * odds)),
        CASE WHEN b = floor(b) THEN b END,
        50e0
    )::BIGINT;

-- Gauss's continued fraction for a / 2F1(1 - b, 1; a + 1; -odds), summed from its last term.
CREATE OR REPLACE MACRO _bq_beta_fraction(odds, a, b, precision_factor) AS
    list_reduce(
        range(_bq_beta_fraction_length(odds, a, b, precision_factor) - 1, -1, -1)::DOUBLE[],
        lambda _drest, _dj: a + _dj + _dj - (a + _dj) * (b - (_dj + 1e0))
            / ((a + _dj + _dj + 1e0) / odds + (_dj + 1e0) * (a + b + _dj) / _drest),
        a + 50e0
    );

-- The 14-point Gauss rule for w(s) = exp(-s - s^2 / 32), s > 0. Each weight is multiplied by 2 / (s w(s)).
CREATE OR REPLACE MACRO _bq_beta_quadrature_nodes() AS
    '[0.06720287502742314, 0.35307406196463365, 0.8634216399786352, 1.5922728277877862, 2.5322705999587694,
      3.6760739812215415, 5.017848224706387, 6.5549404663317015, 8.289965487912607, 10.233889675207545,
      12.411566804106316, 14.873794878860405, 17.73041461210412, 21.28483783072877]'::DOUBLE[];

CREATE OR REPLACE MACRO _bq_beta_quadrature_weights() AS
    '[5.129152542898282, 2.259675107068986, 1.4378995324722321, 1.0496903937674689, 0.8238065415886886,
      0.6765676178289142, 0.5737584931824998, 0.49887724587259985, 0.44312318037263926, 0.40162174881938434,
      0.3719589823517897, 0.3540413299714721, 0.3522121637867924, 0.39088257230851586]'::DOUBLE[];

-- The integral of (1 - u)^(a - 1) (1 + odds u)^(b - 1) from 0 to 1 for large shapes, where the integrand lies between
-- an exponential and a half-Gaussian. The nodes are scaled to its width; as 2 / u, they make each logarithm an atanh.
CREATE OR REPLACE MACRO _bq_beta_quadrature(odds, a, b) AS
    list_dot_product(
        list_transform(
            list_transform(
                [0.8e0 * (a - b * odds) + 6e0 * sqrt(a + b * odds * odds)],
                lambda _dscale: list_transform(_bq_beta_quadrature_nodes(), lambda _dnode: _dscale / _dnode)
            )[1],
            lambda _du: exp(
                2e0 * ((a - 1e0) * atanh(1e0 / (1e0 - _du)) + (b - 1e0) * atanh(1e0 / (1e0 + _du / odds)))
            ) / _du
        ),
        _bq_beta_quadrature_weights()
    );

-- The nearer tail divided by the density of t. list_dot_product rejects NULLs, hence the test of the odds.
CREATE OR REPLACE MACRO _bq_beta_tail_ratio(odds, a, b, precision_factor := 6.8e0) AS
    (1e0 + odds) * CASE WHEN a > 200e0 AND b > 200e0 AND odds >= 0e0
        THEN _bq_beta_quadrature(odds, a, b)
        ELSE 1e0 / _bq_beta_fraction(odds, a, b, precision_factor)
    END;

-- These two take a list of one side. A tail within rounding of 1 could have a logarithm just above 0, hence abs.
CREATE OR REPLACE MACRO _bq_beta_side_tail(sides) AS
    list_transform(sides, lambda _ds: CASE WHEN _ds['odds'] IS NOT NULL THEN _ds['base'] + _ds['sign'] * exp(-abs(
        list_reduce(
            _ds['shapes'],
            lambda _da, _db: _bq_beta_log_peak(_da, _db) + _bq_beta_log_drop(_ds['odds'], _ds['t'], _da, _db)
                + ln(_bq_beta_tail_ratio(_ds['odds'], _da, _db))
        )
    )) END)[1];

CREATE OR REPLACE MACRO _bq_beta_side_logpdf(sides) AS
    list_transform(sides, lambda _ds: list_reduce(
        _ds['shapes'], lambda _da, _db: _bq_beta_log_peak(_da, _db) + _bq_beta_log_drop(_ds['odds'], _ds['t'], _da, _db)
    ))[1];
