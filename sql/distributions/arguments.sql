-- Checks for the arguments of distributions. Each returns a DOUBLE. Parameters are inlined, so that the check of a
-- constant is folded. The first argument is often a costly expression, so it is evaluated once.

CREATE OR REPLACE MACRO _bq_nan_to_null(x) AS
    list_transform([_bq_double(x)], lambda _dpoint: nullif(_dpoint, 'NaN'::DOUBLE))[1];

CREATE OR REPLACE MACRO _bq_check_probability(caller, name, p) AS
    _bq_check(caller, p, p::DOUBLE BETWEEN 0 AND 1, name || ' must be between 0 and 1', 'For 5%, pass 0.05.')::DOUBLE;

CREATE OR REPLACE MACRO _bq_check_q(caller, q) AS
    list_transform([_bq_double(q)], lambda _dlevel: _bq_check_probability(caller, 'q', _dlevel))[1];

CREATE OR REPLACE MACRO _bq_check_shape(caller, name, value) AS
    _bq_check(
        caller, value, value::DOUBLE BETWEEN 1e-9 AND 1e18, name || ' must be a positive number, from 1e-9 to 1e18'
    )::DOUBLE;
