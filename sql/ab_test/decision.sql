-- The decision column: an asymptotic confidence sequence, valid at every look (Waudby-Smith et al. 2024).

-- The squared z that an effect must exceed, for a normal mixture over effects. Under no effect, the probability that it
-- is ever exceeded is at most alpha. ratio is the mixture's variance over the effect estimate's.
CREATE OR REPLACE MACRO _bq_ab_compute_boundary(ratio, alpha) AS (1e0 + 1e0 / ratio) * ln((1e0 + ratio) / alpha ^ 2e0);

-- The mixture's variance. Its standard deviation is 10% of the metric, or 5% of a unit's standard deviation if larger.
CREATE OR REPLACE MACRO _bq_ab_compute_mixture_variance(first, second, unit_variance) AS
    greatest(0.01e0 * first ^ 2e0, 0.01e0 * second ^ 2e0, 0.0025e0 * unit_variance);

-- The variance of an arm's estimate, or its variance at the pooled estimate if that is larger, as in a score test.
CREATE OR REPLACE MACRO _bq_ab_compute_null_variance(link, arm, pooled) AS
    arm['variance'] * greatest(1e0, CASE link
        WHEN 'logit' THEN pooled * (1e0 - pooled) / (arm['estimate'] * (1e0 - arm['estimate']))
        WHEN 'log' THEN pooled / arm['estimate']
    END);

-- 'better', 'non_inferior', 'worse' or NULL. arm and control are STRUCTs of estimate, variance, df, row_count and
-- trial_count. The first test compares the arm with the control, and the second with the control less the margin.
CREATE OR REPLACE MACRO _bq_ab_decide(link, arm, control, lower_is_better, margin, alpha) AS
    [{
        'sign': CASE WHEN lower_is_better THEN -1e0 ELSE 1e0 END,
        'pooled': (arm['estimate'] * arm['trial_count'] + control['estimate'] * control['trial_count'])
            / (arm['trial_count'] + control['trial_count']),
        'mixture_variance': _bq_ab_compute_mixture_variance(
            arm['estimate'], control['estimate'],
            CASE WHEN link = 'identity' THEN control['variance'] * control['row_count'] END
        ),
        'df': least(arm['df'], control['df'])
    }].list_transform(lambda _pair: list_transform(
        [1e0, 1e0 - _pair['sign'] * sign(control['estimate']) * margin],
        lambda _factor: {
            'gain': _pair['sign'] * (arm['estimate'] - _factor * control['estimate']),
            'variance': _bq_ab_compute_null_variance(link, arm, _pair['pooled'])
                + _factor ^ 2e0 * _bq_ab_compute_null_variance(link, control, _pair['pooled']),
            'mixture_variance': _pair['mixture_variance'], 'df': _pair['df']
        }
    ))[1].list_transform(lambda _test: CASE
        -- df * ln(1 + t^2 / df) converts Student's t to a squared normal deviate, conservatively.
        WHEN _test['df'] * ln(1e0 + _test['gain'] ^ 2e0 / _test['variance'] / _test['df'])
            > _bq_ab_compute_boundary(_test['mixture_variance'] / _test['variance'], alpha)
        THEN sign(_test['gain'])
    END).list_transform(lambda _sign, _index: CASE
        WHEN _index = 1 THEN CASE WHEN _sign > 0 THEN 'better' END
        WHEN _sign > 0 THEN 'non_inferior'
        WHEN _sign < 0 THEN 'worse'
    END).list_any_value();
