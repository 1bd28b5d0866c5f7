-- The size of an experiment with two equal arms.

-- The arguments that ab_sample_size and ab_min_detectable_lift share, checked.
CREATE OR REPLACE MACRO _bq_ab_build_plan(caller, baseline, sd, power, level, sequential, comparisons) AS {
    'baseline': _bq_check(
        caller, baseline::DOUBLE,
        CASE WHEN sd IS NULL THEN baseline > 0 AND baseline < 1 ELSE baseline <> 0 AND isfinite(baseline::DOUBLE) END,
        'baseline must be a rate between 0 and 1, or with sd a mean other than 0',
        'For 5%, pass 0.05; for a mean, pass its standard deviation as sd.'
    ),
    'sd': _bq_check_positive(caller, 'sd', sd),
    'sequential': _bq_check(caller, sequential, sequential IS NOT NULL, 'sequential must be true or false')::BOOLEAN,
    'alpha': (1e0 - _bq_check_level(caller, level)) / _bq_check_integer(caller, 'comparisons', comparisons, 1, 1e9),
    'z_alpha': -_bq_normal_quantile((1e0 - level) / comparisons / 2e0),
    'z_power': _bq_normal_quantile(_bq_check(
        caller, power, (power >= 0.5 AND power < 1) IS TRUE, 'power must be at least 0.5 and under 1',
        'For 80%, pass 0.8.'
    ))
};

-- Whether n units an arm detect the value treatment with the planned power. For a rate, the test uses the variance at
-- the pooled rate. For a mean, Student's test needs about z^2 / 4 more units than the normal one (Guenther 1981).
CREATE OR REPLACE MACRO _bq_ab_has_power(plan, treatment, n) AS
    [{'treatment': treatment, 'n': n}].list_transform(lambda _test: struct_insert(
        _test,
        n_effective := _test['n'] - CASE WHEN plan['sd'] IS NULL THEN 0e0 ELSE plan['z_alpha'] ^ 2e0 / 4e0 END,
        variance := coalesce(
            2e0 * plan['sd'] ^ 2e0,
            plan['baseline'] * (1e0 - plan['baseline']) + _test['treatment'] * (1e0 - _test['treatment'])
        ),
        pooled_variance := (plan['baseline'] + _test['treatment'])
            * (1e0 - (plan['baseline'] + _test['treatment']) / 2e0)
    )).list_transform(lambda _test: struct_insert(_test, null_variance := CASE
        WHEN plan['sd'] IS NOT NULL THEN _test['variance']
        WHEN NOT plan['sequential'] THEN _test['pooled_variance']
        ELSE greatest(_test['pooled_variance'] / 2e0, plan['baseline'] * (1e0 - plan['baseline']))
            + greatest(_test['pooled_variance'] / 2e0, _test['treatment'] * (1e0 - _test['treatment']))
    END)).list_transform(lambda _test: CASE WHEN _test['n_effective'] > 0e0 THEN
        abs(_test['treatment'] - plan['baseline']) * sqrt(_test['n_effective'])
        >= plan['z_power'] * sqrt(_test['variance']) + sqrt(_test['null_variance'])
        * CASE WHEN NOT plan['sequential'] THEN plan['z_alpha'] ELSE sqrt(_bq_ab_compute_boundary(
            _bq_ab_compute_mixture_variance(plan['baseline'], _test['treatment'], plan['sd'] ^ 2e0)
                * _test['n_effective'] / _test['null_variance'],
            plan['alpha']
        )) END
    ELSE false END)[1];

-- The number of units that each of two arms needs, to detect a relative lift over baseline in a two-sided test.
-- With no sd the metric is a rate; otherwise it is a mean, and sd is the standard deviation of one unit's outcome.
-- The test is read once, at that size. sequential := true plans for the decision column of ab_test, which may be read
-- at any time. comparisons is the number of arms, segments and metrics that share the error rate, 1 - level.
-- Returns: BIGINT; NULL if baseline or lift is NULL, or if it exceeds 1e18.
-- Example: SELECT ab_sample_size(0.05, 0.1) AS fixed, ab_sample_size(0.05, 0.1, sequential := true) AS sequential
CREATE OR REPLACE MACRO ab_sample_size(
    baseline, lift, sd := NULL, power := 0.8, level := 0.95, sequential := false, comparisons := 1
) AS
    [{
        'plan': _bq_ab_build_plan('ab_sample_size', baseline, sd, power, level, sequential, comparisons),
        'treatment': baseline + abs(baseline) * _bq_check(
            'ab_sample_size', lift::DOUBLE,
            lift <> 0 AND isfinite(lift::DOUBLE) AND (sd IS NOT NULL OR baseline * (1e0 + lift) BETWEEN 0 AND 1),
            'lift must be a relative change other than 0, which keeps a rate between 0 and 1', 'For 10%, pass 0.1.'
        )
    }].list_transform(lambda _input: CASE WHEN _input['treatment'] IS NOT NULL THEN
        -- Bisection on ln(n), from 0 to 44.
        list_reduce(range(50)::DOUBLE[], lambda _log_n, _step: _log_n + 11e0 / 2e0 ^ _step
            * CASE WHEN _bq_ab_has_power(_input['plan'], _input['treatment'], exp(_log_n)) THEN -1e0 ELSE 1e0 END, 22e0)
    END).list_transform(
        lambda _log_n: CASE WHEN _log_n < ln(1e18) THEN greatest(ceil(exp(_log_n) - 1e-6), 2)::BIGINT END
    )[1];

-- The smallest relative increase over baseline that n units in each of two arms detect. It is the inverse of
-- ab_sample_size, whose options it shares.
-- Returns: DOUBLE; NULL if baseline or n is NULL, or if n units detect no increase.
-- Example: SELECT ab_min_detectable_lift(0.05, 30000)
CREATE OR REPLACE MACRO ab_min_detectable_lift(
    baseline, n, sd := NULL, power := 0.8, level := 0.95, sequential := false, comparisons := 1
) AS
    [{
        'plan': _bq_ab_build_plan('ab_min_detectable_lift', baseline, sd, power, level, sequential, comparisons),
        'n': _bq_check_positive('ab_min_detectable_lift', 'n', n),
        'max_diff': coalesce(1e3 * sd, 1e0 - baseline)
    }].list_transform(lambda _input: struct_insert(_input, log_fraction := CASE
        WHEN _input['plan']['baseline'] + _input['n'] IS NOT NULL THEN
        -- Bisection on ln(difference / max_diff), from -44 to 0.
        list_reduce(range(50)::DOUBLE[], lambda _x, _step: _x + 11e0 / 2e0 ^ _step * CASE
            WHEN _bq_ab_has_power(
                _input['plan'], _input['plan']['baseline'] + _input['max_diff'] * exp(_x), _input['n']
            ) THEN -1e0 ELSE 1e0
        END, -22e0)
    END)).list_transform(lambda _result: CASE WHEN _result['log_fraction'] < -1e-9
        THEN _result['max_diff'] * exp(_result['log_fraction']) / abs(_result['plan']['baseline'])
    END)[1];
