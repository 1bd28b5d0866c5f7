-- Student's t distribution. df / t^2 is the odds of a Beta(df / 2, 1 / 2) variable;
-- its lower tail is both tails of t.

-- The textbook form is accurate to eleven digits for a small df.
CREATE OR REPLACE MACRO _bq_student_t_logpdf_formula(t, df) AS
    CASE WHEN df < 2e3 AND abs(t) < 1e100
        THEN lgamma(0.5e0 * df + 0.5e0) - lgamma(0.5e0 * df)
            - 0.5e0 * (ln(pi() * df) + (df + 1e0) * ln(1e0 + t * t / df))
    WHEN t IS NOT NULL
        THEN _bq_stirling_remainder((df + 1e0) / 2e0) - _bq_stirling_remainder(df / 2e0)
            + df / 2e0 * _bq_log1p(1e0 / df) - 1.4189385332046727e0 - (df + 1e0) / 2e0
                * CASE WHEN abs(t) > 1e100 THEN 2e0 * ln(abs(t)) - ln(df) ELSE _bq_log1p(t * t / df) END
    END;

CREATE OR REPLACE MACRO _bq_student_t_logpdf(t, df) AS
    list_transform(
        [{'t': _bq_double(t), 'df': _bq_double(df)}], lambda _dv: _bq_student_t_logpdf_formula(_dv['t'], _dv['df'])
    )[1];

CREATE OR REPLACE MACRO _bq_student_t_cdf(t, df) AS
    _bq_beta_side_tail(list_transform(
        list_transform([{'t': _bq_double(t), 'df': _bq_double(df)}], lambda _dv: {
            'odds': _dv['df'] / (_dv['t'] * _dv['t']),
            't': ln(_dv['df']) - 2e0 * _bq_ln(abs(_dv['t'])),
            'a': _dv['df'] / 2e0,
            'base': (_dv['t'] > 0e0)::DOUBLE
        }),
        lambda _dv: _bq_beta_side(_dv['odds'], _dv['t'], _dv['a'], 0.5e0, _dv['base'], 0.5e0 - _dv['base'])
    ));

-- p and df are inlined twice, which costs less than a lambda around the root finder would.
CREATE OR REPLACE MACRO _bq_student_t_quantile(p, df) AS
    sign(p - 0.5e0) * exp(0.5e0 * (_bq_ln(_bq_double(df)) - _bq_logit_beta_quantile(
        list_transform([_bq_double(p)], lambda _dp: 2e0 * least(_dp, 1e0 - _dp))[1], df / 2e0, 0.5e0
    )));

-- Density of Student's t with df degrees of freedom at x. df need not be an integer.
-- Returns: DOUBLE.
-- Example: SELECT student_t_pdf(2.1, 9)
CREATE OR REPLACE MACRO student_t_pdf(x, df) AS
    exp(_bq_student_t_logpdf(_bq_nan_to_null(x), _bq_check_shape('student_t_pdf', 'df', df)));

-- Natural logarithm of student_t_pdf, accurate where that underflows.
-- Returns: DOUBLE.
-- Example: SELECT student_t_logpdf(2.1, 9)
CREATE OR REPLACE MACRO student_t_logpdf(x, df) AS
    _bq_student_t_logpdf(_bq_nan_to_null(x), _bq_check_shape('student_t_logpdf', 'df', df));

-- Probability of a value up to x under Student's t with df degrees of freedom.
-- Returns: DOUBLE.
-- Example: SELECT student_t_cdf(2.1, 9)
CREATE OR REPLACE MACRO student_t_cdf(x, df) AS
    _bq_student_t_cdf(_bq_nan_to_null(x), _bq_check_shape('student_t_cdf', 'df', df));

-- Probability of a value above x under Student's t with df degrees of freedom. It keeps its precision where 1 -
-- student_t_cdf rounds to 0.
-- Returns: DOUBLE.
-- Example: SELECT student_t_sf(2.1, 9)
CREATE OR REPLACE MACRO student_t_sf(x, df) AS
    _bq_student_t_cdf(-_bq_nan_to_null(x), _bq_check_shape('student_t_sf', 'df', df));

-- The value with probability q below it under Student's t with df degrees of freedom.
-- Returns: DOUBLE.
-- Example: SELECT student_t_quantile(0.975, 9)
CREATE OR REPLACE MACRO student_t_quantile(q, df) AS
    _bq_student_t_quantile(_bq_check_q('student_t_quantile', q), _bq_check_shape('student_t_quantile', 'df', df));

-- A repeatable draw from Student's t with df degrees of freedom. key identifies the row and stream the variable, with
-- values of any type. The same key, stream and seed give the same draw; changing any of them gives an independent one.
-- Returns: DOUBLE; NULL if any argument is NULL.
-- Example: SELECT i, student_t_random(9, i, 1) FROM range(3) AS t(i)
CREATE OR REPLACE MACRO student_t_random(df, key, stream, seed := 0) AS
    _bq_student_t_quantile(_bq_family_draw('student_t', key, stream, seed),
        _bq_check_shape('student_t_random', 'df', df));
