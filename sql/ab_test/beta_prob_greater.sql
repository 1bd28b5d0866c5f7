-- Scalar: ab_test.compare.compute_prob_greater(DOUBLE, DOUBLE, DOUBLE, DOUBLE) -> DOUBLE

CREATE OR REPLACE TEMP MACRO _bq_ab_compute_prob_greater(a1, b1, a2, b2) AS
    _py_ab_test_compare_compute_prob_greater(_bq_double(a1), _bq_double(b1), _bq_double(a2), _bq_double(b2));

-- The probability that the difference of the two logits is above 0.
CREATE OR REPLACE MACRO _bq_ab_compute_prob_greater(a1, b1, a2, b2) AS
    [_bq_ab_tabulate_cdfs('logit', list_transform(
        list_filter([[a1, b1, a2, b2]], lambda _shapes: list_count(_shapes) = 4),
        lambda _shapes: [_bq_ab_build_beta(_shapes[1], _shapes[2]), _bq_ab_build_beta(_shapes[3], _shapes[4])]
    )[1])].list_filter(lambda _cdfs: _cdfs IS NOT NULL).list_transform(
        lambda _cdfs: {'first': _cdfs[1], 'second': _cdfs[2]}
    ).list_transform(lambda _pair: least(1e0, _bq_ab_integrate_tail(
        'shift', _pair['first'], _bq_ab_build_piecewise_nodes('shift', _pair['first'], _pair['second'], 0e0), 0e0, true
    )))[1];

-- The probability that the first of two rates is the greater, given their Beta posteriors.
-- It is computed by quadrature, to within 1e-6, and takes no longer for large counts than for small ones.
-- Returns: DOUBLE; NULL if an argument is NULL.
-- Example: SELECT beta_prob_greater(1 + 120, 1 + 880, 1 + 100, 1 + 900)
CREATE OR REPLACE MACRO beta_prob_greater(alpha1, beta1, alpha2, beta2) AS
    _bq_ab_compute_prob_greater(
        _bq_check_shape('beta_prob_greater', 'alpha1', _bq_check_dialect('beta_prob_greater', alpha1)),
        _bq_check_shape('beta_prob_greater', 'beta1', beta1),
        _bq_check_shape('beta_prob_greater', 'alpha2', alpha2), _bq_check_shape('beta_prob_greater', 'beta2', beta2)
    );
