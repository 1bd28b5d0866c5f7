-- The distribution of t = ln(x / (1 - x)) where x is Beta(a, b). Its density is log-concave for all shapes, which makes
-- it the scale for root finding. The upper tail is the lower one of -t with the shapes swapped.

-- For a list of STRUCT(p, a, b), the list of their quantiles.
CREATE OR REPLACE MACRO _bq_logit_beta_quantiles(problems) AS
    list_transform(
        list_transform(
            _bq_beta_searches(list_transform(problems, lambda _dv: CASE WHEN _dv['p'] > 0.5e0
                THEN {'p': 1e0 - _dv['p'], 'shapes': [_dv['b'], _dv['a']], 'sign': -1e0}
                ELSE {'p': _dv['p'], 'shapes': [_dv['a'], _dv['b']], 'sign': 1e0}
            END)),
            lambda _dq: list_reduce([_dq['a'], _dq['b']], lambda _da, _db: _bq_beta_root(_dq, _da, _db))
        ),
        lambda _droot: _bq_unscaled(_droot)
    );

-- The log odds of the p quantile of Beta(a, b).
CREATE OR REPLACE MACRO _bq_logit_beta_quantile(p, a, b) AS
    _bq_logit_beta_quantiles([{'p': _bq_double(p), 'a': _bq_double(a), 'b': _bq_double(b)}])[1];
