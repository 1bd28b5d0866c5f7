-- The rule for heavy tails. A sample that lacks the rare large values has too small a mean and too small a variance,
-- and resampling cannot show that. A Pareto tail is fitted to its 33 most extreme values instead.
-- docs/methods/bootstrap.md gives the formulas, and udfs/bootstrap/tails.py is the compiled form of the fit.

-- The number of extreme values that are kept on each side.
CREATE OR REPLACE MACRO _bq_extreme_count() AS 33;

-- A STRUCT with tail_index and tail_scale of the side towards which the values are skewed.
-- tail_index is 1 / alpha of a Pareto tail, and 0 for an exponential or lighter tail. tail_scale is the fitted size of
-- the sample's largest value, negative for the lower side. squares and cubes are sums of powers of (value - mean);
-- highest and lowest are max(value, 33) and min(value, 33).
CREATE OR REPLACE MACRO _bq_fit_tail(n, mean, squares, cubes, highest, lowest) AS
    _bq_fit_tails([{
        'unit_count': n, 'mean': mean, 'squares': squares, 'cubes': cubes,
        'highest': highest, 'lowest': lowest
    }])[1];

-- For a list of STRUCT(unit_count, mean, squares, cubes, highest, lowest), the same list with tail_index and
-- tail_scale.
CREATE OR REPLACE MACRO _bq_fit_tails(samples) AS
    list_transform(_bq_measure_tails(samples), lambda _t: struct_insert(_t, spacings := list_transform(
        range(1, _t['k'] + 1), lambda _rank: _rank * ln(_t['excesses'][_rank] / _t['excesses'][_rank + 1])
    ))).list_transform(lambda _t: struct_insert(_t, tail_index := sqrt(greatest(
        -- Hill's estimator without the largest spacing, so that one gap between two modes is not read as a tail,
        pow((list_sum(_t['spacings']) - list_max(_t['spacings'])) / (_t['k'] - ln(_t['k'] + 0.5e0) - 0.5772e0), 2e0)
        -- less what it gives for exponential data, plus 1.7 standard errors.
        - pow((1e0 + 1.7e0 / sqrt(_t['k'])) / (ln(_t['effective_count'] / _t['k']) + 0.8e0), 2e0),
        0e0
    )))).list_transform(lambda _t: struct_insert(
        _t, tail_scale := coalesce(_t['side'] * _t['excesses'][_t['k'] + 1] * pow(_t['k'], _t['tail_index']), 0e0)
    ));

-- Adds to each sample its side, the excesses of its extreme values over an origin near its other end, the effective
-- number of values beyond that origin, and k, the number of excesses to fit. k is NULL if it would be under 5.
CREATE OR REPLACE MACRO _bq_measure_tails(samples) AS
    list_transform(samples, lambda _t: struct_insert(
        _t,
        side := CASE WHEN _t['cubes'] < 0e0 THEN -1e0 ELSE 1e0 END,
        origin := (CASE WHEN _t['cubes'] < 0e0 THEN _t['highest'] ELSE _t['lowest'] END)[
            least(ceil(_t['unit_count'] / 20e0), 8e0)::BIGINT
        ]
    )).list_transform(lambda _t: struct_insert(
        _t,
        mean_excess := _t['side'] * (_t['mean'] - _t['origin']),
        excesses := list_transform(
            CASE WHEN _t['cubes'] < 0e0 THEN _t['lowest'] ELSE _t['highest'] END,
            lambda _x: _t['side'] * (_x - _t['origin'])
        )
    )).list_transform(lambda _t: struct_insert(
        _t,
        positive_count := len(list_filter(_t['excesses'], lambda _x: _x > 1e-9 * _t['excesses'][1])),
        rest_sum := _t['unit_count'] * _t['mean_excess'] - list_sum(_t['excesses']),
        rest_squares := _t['squares'] + _t['unit_count'] * pow(_t['mean_excess'], 2e0)
            - list_dot_product(_t['excesses'], _t['excesses'])
    )).list_transform(lambda _t: struct_insert(_t, effective_count := CASE
        WHEN _t['positive_count'] = _bq_extreme_count() AND least(_t['rest_sum'], _t['rest_squares']) > 0e0
            THEN least(_bq_extreme_count() + 2e0 * pow(_t['rest_sum'], 2e0) / _t['rest_squares'], _t['unit_count'])
        ELSE _t['positive_count']
    END)).list_transform(lambda _t: struct_insert(_t, k := CASE WHEN _t['effective_count'] >= 15e0
        THEN least(floor(_t['effective_count'] / 3e0), _bq_extreme_count() - 1)::BIGINT
    END));

-- The signed amount by which a bound on the sum of value^power moves outward, for a fit from _bq_fit_tail.
-- It is infinite where 100 or more values suggest that the sum has no expected value.
CREATE OR REPLACE MACRO _bq_compute_tail_extension(fit, power := 1) AS
    pow(fit['tail_scale'], power) * CASE WHEN fit['unit_count'] >= 100 AND fit['tail_index'] >= 0.3e0 + 0.6e0 / power
        THEN 'inf'::DOUBLE
        -- 6 * (index - 0.25) / (1 - index), for an index clamped to [0.25, 0.85]
        ELSE 4.5e0 / (1e0 - least(greatest(power * fit['tail_index'], 0.25e0), 0.85e0)) - 6e0
    END;

-- An aggregate of bounded memory: the input of _bq_fit_tails, for a DOUBLE x whose mean is 0.
CREATE OR REPLACE MACRO _bq_aggregate_deviations(x) AS
    {
        'unit_count': count(x), 'mean': 0e0, 'squares': sum(x * x), 'cubes': sum(x * x * x),
        'fourths': sum(x * x * x * x), 'highest': max(x, _bq_extreme_count()), 'lowest': min(x, _bq_extreme_count())
    };

-- The same for a list in ascending order, with no NULL.
CREATE OR REPLACE MACRO _bq_reduce_deviations(x) AS
    {
        'unit_count': len(x), 'mean': 0e0, 'squares': list_sum(list_transform(x, lambda _u: _u * _u)),
        'cubes': list_sum(list_transform(x, lambda _u: _u * _u * _u)),
        'fourths': list_sum(list_transform(x, lambda _u: (_u * _u) * (_u * _u))),
        'highest': list_reverse(x[greatest(len(x) - _bq_extreme_count(), 0) + 1:]), 'lowest': x[:_bq_extreme_count()]
    };

-- An aggregate of bounded memory, for any DOUBLE x: STRUCT(n, scale, mean, total, minimum, maximum, sample), where
-- sample is the input of _bq_fit_tails for (x - mean) / scale. Where raw power sums cancel or overflow, the third and
-- fourth come from the extreme values, and the other values are taken to be normal.
CREATE OR REPLACE MACRO _bq_aggregate_values(x, is_valid := true) AS
    list_transform(
        [{
            'n': count(CASE WHEN is_valid THEN x END), 'total': fsum(x), 'variance': covar_pop(x, x),
            'cubes': sum(x * x * x),
            'fourths': sum((x * x) * (x * x)), 'highest': max(x, _bq_extreme_count()),
            'lowest': min(x, _bq_extreme_count())
        }],
        lambda _raw: struct_insert(
            _raw,
            mean := _bq_blb_clamp_mean(_raw['total'], _raw['n'], _raw['lowest'][1], _raw['highest'][1]),
            scale := coalesce(nullif(sqrt(abs(_raw['variance'])), 0), 1e0)
        )
    ).list_transform(lambda _raw: struct_insert(
        _raw,
        shift := _raw['mean'] / _raw['scale'],
        is_accurate := abs(_raw['mean']) < 1e2 * _raw['scale'] AND abs(ln(_raw['scale'])) < 1.3e2,
        extremes := list_transform(_raw['highest'] || _raw['lowest'], lambda _x: (_x - _raw['mean']) / _raw['scale'])
    )).list_transform(lambda _raw: struct_insert(_raw, distinct_extremes := _raw['extremes'][:_raw['n']])
    ).list_transform(lambda _raw: {
        'n': _raw['n'], 'scale': _raw['scale'], 'mean': _raw['mean'], 'total': _raw['total'],
        'minimum': _raw['lowest'][1], 'maximum': _raw['highest'][1],
        'sample': {
            'unit_count': _raw['n'], 'mean': 0e0,
            'squares': CASE WHEN _raw['variance'] != 0e0 THEN _raw['n'] ELSE 0e0 END,
            'cubes': CASE WHEN _raw['is_accurate']
                THEN _raw['cubes'] / pow(_raw['scale'], 3e0) - _raw['n'] * _raw['shift']
                    * (3e0 + pow(_raw['shift'], 2e0))
                ELSE list_sum(list_transform(_raw['distinct_extremes'], lambda _u: pow(_u, 3e0)))
            END,
            'fourths': CASE WHEN _raw['is_accurate']
                THEN (_raw['fourths'] - 4e0 * _raw['mean'] * _raw['cubes']) / pow(_raw['scale'], 4e0)
                    + 3e0 * _raw['n'] * (pow(pow(_raw['shift'], 2e0) + 1e0, 2e0) - 1e0)
                ELSE list_sum(list_transform(_raw['distinct_extremes'], lambda _u: pow(_u, 4e0) - 1e0)) + _raw['n']
            END,
            'highest': _raw['extremes'][:len(_raw['lowest'])], 'lowest': _raw['extremes'][len(_raw['lowest']) + 1:]
        }
    })[1];
