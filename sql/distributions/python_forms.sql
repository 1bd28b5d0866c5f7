-- On a Python connection these native kernels shadow the stored primitives. They treat NaN as NULL.

-- Scalar: distributions.densities.write_beta(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_beta_logpdf(x, a, b) AS
    _py_distributions_densities_write_beta(_bq_double(x), _bq_double(a), _bq_double(b));

-- Scalar: distributions.densities.write_gamma(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_gamma_logpdf(x, shape) AS
    _py_distributions_densities_write_gamma(_bq_double(x), _bq_double(shape));

-- Scalar: distributions.densities.write_student_t(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_student_t_logpdf(t, df) AS
    _py_distributions_densities_write_student_t(_bq_double(t), _bq_double(df));

-- Scalar: distributions.densities.write_binomial(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_binomial_logpmf(k, n, p) AS
    _py_distributions_densities_write_binomial(_bq_double(k), _bq_double(n), _bq_double(p));

-- Scalar: distributions.densities.write_poisson(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_poisson_logpmf(k, rate) AS
    _py_distributions_densities_write_poisson(_bq_double(k), _bq_double(rate));

-- Scalar: distributions.tails.write_beta(DOUBLE, DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_beta_tail(x, a, b, sign) AS
    _py_distributions_tails_write_beta(_bq_double(x), _bq_double(a), _bq_double(b), _bq_double(sign));

-- Scalar: distributions.tails.write_gamma(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_gamma_tail(x, shape, sign) AS
    _py_distributions_tails_write_gamma(_bq_double(x), _bq_double(shape), _bq_double(sign));

-- Scalar: distributions.tails.write_student_t(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_student_t_cdf(t, df) AS
    _py_distributions_tails_write_student_t(_bq_double(t), _bq_double(df));

-- Scalar: distributions.tails.write_binomial(DOUBLE, DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_binomial_tail(k, n, p, sign) AS
    _py_distributions_tails_write_binomial(floor(_bq_double(k)), _bq_double(n), _bq_double(p), _bq_double(sign));

-- Scalar: distributions.quantiles.write_beta(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_beta_quantile(p, a, b) AS
    _py_distributions_quantiles_write_beta(_bq_double(p), _bq_double(a), _bq_double(b));

-- Scalar: distributions.quantiles.write_gamma(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_gamma_quantile(p, shape) AS
    _py_distributions_quantiles_write_gamma(_bq_double(p), _bq_double(shape));

-- Scalar: distributions.quantiles.write_student_t(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_student_t_quantile(p, df) AS
    _py_distributions_quantiles_write_student_t(_bq_double(p), _bq_double(df));

-- Scalar: distributions.quantiles.write_binomial(DOUBLE, DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_binomial_quantile(q, n, p) AS
    _py_distributions_quantiles_write_binomial(_bq_double(q), _bq_double(n), _bq_double(p));

-- Scalar: distributions.normal.write_logpdf(DOUBLE, DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_normal_logpdf(z, sd) AS
    _py_distributions_normal_write_logpdf(_bq_double(z), _bq_double(sd));

-- Scalar: distributions.normal.write_cdf(DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_normal_cdf(z) AS
    _py_distributions_normal_write_cdf(_bq_double(z));

-- Scalar: distributions.normal.write_quantile(DOUBLE) -> DOUBLE
CREATE OR REPLACE TEMP MACRO _bq_normal_quantile(p) AS
    _py_distributions_normal_write_quantile(_bq_double(p));

CREATE OR REPLACE TEMP MACRO _bq_poisson_tail(k, rate, sign) AS
    _bq_binomial_tail(k, _bq_infinite_shape(), rate / _bq_infinite_shape(), sign);

-- The kernels need no check for NaN.
CREATE OR REPLACE TEMP MACRO _bq_nan_to_null(x) AS x;
