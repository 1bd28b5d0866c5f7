-- The normal distribution. The private macros are standard. The three rational functions are minimax fits of relative
-- error, which is below 1e-14 on their ranges.

-- P(Z > u) exp(u^2 / 2), for u from 0 to 39.
CREATE OR REPLACE MACRO _bq_normal_scaled_tail(u) AS
    (0.5e0 + u * (0.7191096941380092e0 + u * (0.5101049502047352e0 + u * (
        0.2272987197030915e0 + u * (0.06888904333314333e0 + u * (0.014498107595781632e0 + u * (
        0.0020738548746765343e0 + u * (0.0001858108217051452e0 + u * 8.121771019773711e-06))))))))
    / (1e0 + u * (2.236103949079361e0 + u * (2.304362717717522e0 + u * (
        1.4411224202229058e0 + u * (0.6051636621755534e0 + u * (0.17783687243685758e0 + u * (
        0.03680712565370137e0 + u * (0.005218741515425844e0 + u * (0.0004657586595642038e0 + u *
        2.0358260877444708e-05)))))))));

-- The quantile divided by p - 0.5, for p from 0.1 to 0.9, where u = 0.16 - (p - 0.5)^2.
CREATE OR REPLACE MACRO _bq_normal_central_quantile_formula(u) AS
    (3.2038789138614994e0 + u * (85.46464429213724e0 + u * (820.2299260116615e0 + u * (
        3437.7486805536882e0 + u * (6070.849574766848e0 + u * (3589.404613958689e0 + u * 320.34980419558764e0))))))
    / (1e0 + u * (29.108141176370612e0 + u * (312.8631683363325e0 + u * (
        1529.9244463968907e0 + u * (3385.296301691392e0 + u * (2910.9249177096735e0 + u * 621.6250564930585e0))))));

-- Minus the quantile, for p below 0.1, where u = sqrt(-ln p) - 1.5.
CREATE OR REPLACE MACRO _bq_normal_tail_quantile_formula(u) AS
    (1.2513729290570343e0 + u * (4.539923913888925e0 + u * (6.31965885621292e0 + u * (
        4.572545121487011e0 + u * (1.9236365403485345e0 + u * (0.4906973025151172e0 + u * (
        0.07555771790933717e0 + u * (0.006678956523959323e0 + u * (0.00030617429051855543e0 + u * (
        6.111083491537796e-06 + u * 3.685400419775839e-08))))))))))
    / (1e0 + u * (2.2421557172493998e0 + u * (2.056129199903013e0 + u * (
        1.0039638287936257e0 + u * (0.28424090825363124e0 + u * (0.0472770899246574e0 + u * (
        0.004419505552490151e0 + u * (0.0002101689155828533e0 + u * (4.28214120092811e-06 + u *
        2.6059662159591745e-08)))))))));

-- P(Z > u), for u from 0 up.
CREATE OR REPLACE MACRO _bq_normal_tail_formula(u) AS
    CASE WHEN u > 39e0 THEN 0e0 ELSE exp(-0.5e0 * u * u) * _bq_normal_scaled_tail(u) END;

-- P(Z > u) for a standard normal Z and u >= 0. It evaluates u once.
CREATE OR REPLACE MACRO _bq_normal_tail(u) AS list_transform([u], lambda _du: _bq_normal_tail_formula(_du))[1];

CREATE OR REPLACE MACRO _bq_normal_cdf_formula(z) AS abs((z > 0e0)::DOUBLE - _bq_normal_tail(abs(z)));

CREATE OR REPLACE MACRO _bq_normal_cdf(z) AS
    list_transform([_bq_double(z)], lambda _dz: _bq_normal_cdf_formula(_dz))[1];

CREATE OR REPLACE MACRO _bq_normal_central_quantile(u) AS
    list_transform([u], lambda _du: _bq_normal_central_quantile_formula(_du))[1];

CREATE OR REPLACE MACRO _bq_normal_tail_quantile(u) AS
    list_transform([u], lambda _du: _bq_normal_tail_quantile_formula(_du))[1];

CREATE OR REPLACE MACRO _bq_normal_quantile_formula(p) AS
    CASE
        WHEN abs(p - 0.5e0) <= 0.4e0
            THEN (p - 0.5e0) * _bq_normal_central_quantile(0.16e0 - (p - 0.5e0) * (p - 0.5e0))
        WHEN p > 0e0 AND p < 1e0
            THEN sign(p - 0.5e0) * _bq_normal_tail_quantile(sqrt(-ln(least(p, 1e0 - p))) - 1.5e0)
        ELSE (p - 0.5e0) * _bq_infinity()
    END;

CREATE OR REPLACE MACRO _bq_normal_quantile(p) AS
    list_transform([_bq_double(p)], lambda _dp: _bq_normal_quantile_formula(_dp))[1];

CREATE OR REPLACE MACRO _bq_normal_score(caller, x, mean, sd) AS
    (_bq_nan_to_null(x) - _bq_check_finite(caller, 'mean', mean)) / _bq_check_positive(caller, 'sd', sd);

CREATE OR REPLACE MACRO _bq_normal_logpdf(z, sd) AS -0.5e0 * pow(z, 2e0) - _bq_ln(sd::DOUBLE) - ln(2 * pi()) / 2;

-- Density of Normal(mean, sd) at x. sd is the standard deviation, not the variance.
-- Returns: DOUBLE.
-- Example: SELECT normal_pdf(130, 100, 15)
CREATE OR REPLACE MACRO normal_pdf(x, mean := 0, sd := 1) AS
    exp(_bq_normal_logpdf(_bq_normal_score('normal_pdf', x, mean, sd), sd));

-- Natural logarithm of normal_pdf, accurate where that underflows.
-- Returns: DOUBLE.
-- Example: SELECT normal_logpdf(130, 100, 15)
CREATE OR REPLACE MACRO normal_logpdf(x, mean := 0, sd := 1) AS
    _bq_normal_logpdf(_bq_normal_score('normal_logpdf', x, mean, sd), sd);

-- Probability of a value up to x under Normal(mean, sd).
-- Returns: DOUBLE.
-- Example: SELECT normal_cdf(130, 100, 15)
CREATE OR REPLACE MACRO normal_cdf(x, mean := 0, sd := 1) AS
    _bq_normal_cdf(_bq_normal_score('normal_cdf', x, mean, sd));

-- Probability of a value above x under Normal(mean, sd). It keeps its precision where 1 - normal_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT normal_sf(130, 100, 15)
CREATE OR REPLACE MACRO normal_sf(x, mean := 0, sd := 1) AS
    _bq_normal_cdf(-_bq_normal_score('normal_sf', x, mean, sd));

-- The value with probability q below it under Normal(mean, sd).
-- Returns: DOUBLE.
-- Example: SELECT normal_quantile(0.975, 100, 15)
CREATE OR REPLACE MACRO normal_quantile(q, mean := 0, sd := 1) AS
    _bq_normal_quantile(_bq_check_q('normal_quantile', q)) * _bq_check_positive('normal_quantile', 'sd', sd)
    + _bq_check_finite('normal_quantile', 'mean', mean);

-- A repeatable draw from Normal(mean, sd). key identifies the row and stream the variable, with values of any type.
-- The same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: DOUBLE; NULL if any argument is NULL.
-- Example: SELECT i, normal_random(100, 15, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO normal_random(mean, sd, key, stream, seed := 0) AS
    _bq_normal_quantile(_bq_family_draw('normal', key, stream, seed)) * _bq_check_positive('normal_random', 'sd', sd)
    + _bq_check_finite('normal_random', 'mean', mean);
