-- Summaries of a posterior on a grid, from its points as sorted lists.
-- A lambda may index a long list at no cost, but a slice there copies the whole list for each element.

-- Scalar: probability.grid.marginalize(STRUCT(value DOUBLE, mass DOUBLE, is_integer BOOLEAN)[]) -> STRUCT(
--   "values" DOUBLE[], cumulative DOUBLE[], masses DOUBLE[], total DOUBLE, mean DOUBLE, is_integer BOOLEAN, sd DOUBLE)

-- Cumulative sums by doubling (Hillis and Steele 1986): list_reduce over the numbers would cost a vector for each.
CREATE OR REPLACE MACRO _bq_cumulative_sums(numbers) AS
    list_reduce(
        list_transform(range(ceil(log2(len(numbers) + 1))::BIGINT), lambda _pass: [pow(2, _pass)]),
        lambda _sums, _offset: list_transform(
            _sums, lambda _sum, _index: _sum + coalesce(_sums[greatest(_index - _offset[1]::BIGINT, 0)], 0)
        ),
        numbers
    );

-- The distinct values of points, a list of {value, mass, is_integer}, in order, with their masses and
-- cumulative masses, and the distribution's total, mean and sd.
CREATE OR REPLACE MACRO _bq_grid_marginalize(points) AS
    list_transform(
        list_transform(
            list_transform(
                [list_sort(list_filter(points, lambda _point: _point['value'] + _point['mass'] IS NOT NULL), 'ASC')],
                lambda _sorted: {
                    'values': list_transform(_sorted, lambda _point: _point['value']),
                    'masses': list_transform(_sorted, lambda _point: _point['mass']),
                    'is_integer': _sorted[1]['is_integer']
                }
            ),
            lambda _points: {
                'values': _points['values'],
                'cumulative': _bq_cumulative_sums(_points['masses']),
                'ends': list_filter(
                    range(1, len(_points['values']) + 1),
                    lambda _index: _points['values'][_index] IS DISTINCT FROM _points['values'][_index + 1]
                ),
                'total': nullif(list_sum(_points['masses']), 0),
                'masses': _points['masses'],
                'is_integer': _points['is_integer'],
                'mean': list_dot_product(_points['values'], _points['masses']) / nullif(list_sum(_points['masses']), 0)
            }
        ),
        lambda _points: {
            'values': list_select(_points['values'], _points['ends']),
            'cumulative': list_select(_points['cumulative'], _points['ends']),
            'masses': list_transform(_points['ends'], lambda _end, _run:
                _points['cumulative'][_end] - coalesce(_points['cumulative'][_points['ends'][_run - 1]], 0)
            ),
            'total': _points['total'],
            'mean': _points['mean'],
            'is_integer': _points['is_integer'],
            'sd': sqrt(list_sum(list_transform(
                _points['values'], lambda _value, _index: _points['masses'][_index] * pow(_value - _points['mean'], 2)
            )) / _points['total'])
        }
    )[1];

CREATE OR REPLACE TEMP MACRO _bq_grid_marginalize(points) AS _py_probability_grid_marginalize(points);

-- The index of the first element of numbers that is at least minimum.
CREATE OR REPLACE MACRO _bq_grid_find_first(numbers, minimum) AS
    list_position(list_transform(numbers, lambda _number: _number >= minimum), true);

-- The value at index, or the nearest end of the grid.
CREATE OR REPLACE MACRO _bq_grid_get_value(grid, index) AS
    grid['values'][CASE WHEN index < 1 THEN 1 WHEN index > len(grid['values']) THEN -1 ELSE index END];

-- One end of the interval: direction is -1 for the lower and 1 for the upper. The quantile lies in the cell of the
-- value at index, which reaches halfway to each neighbor and has a constant density. A cell's probability is its
-- density at one point, which omits step^2 / 12 of the variance, so the bound is widened by that (Sheppard 1897).
CREATE OR REPLACE MACRO _bq_grid_bound(grid, index, direction) AS
    CASE
        WHEN grid['is_discrete'] OR _bq_grid_get_value(grid, index + direction) = grid['values'][index]
            THEN grid['values'][index]
        WHEN grid['is_coarse'] THEN _bq_grid_get_value(grid, index + direction)
        ELSE grid['values'][index] / 2 + _bq_grid_get_value(grid, index + 1) / 2
            + (grid['values'][index] - grid['mean']) * pow(grid['step'] / grid['sd'], 2) / 24
            - (_bq_grid_get_value(grid, index + 1) - _bq_grid_get_value(grid, index - 1)) / 2
            * (grid['cumulative'][index] - (1 + direction * grid['level']) / 2 * grid['total']) / grid['masses'][index]
    END;

-- grid_summary's result, from that of _bq_grid_marginalize.
CREATE OR REPLACE MACRO _bq_grid_summarize(marginal, level, discrete) AS
    list_transform(list_transform(
        list_transform(
            list_transform(
                list_transform([marginal], lambda _grid: struct_insert(_grid, max_mass := list_max(_grid['masses']))),
                -- The tolerances absorb rounding in the cumulative sums.
                lambda _grid: struct_insert(
                    _grid,
                    mode_index := _bq_grid_find_first(_grid['masses'], _grid['max_mass'] - 1e-14 * _grid['total']),
                    lower_index := _bq_grid_find_first(_grid['cumulative'],
                        (1 - level) / 2 * _grid['total'] * (1 - 1e-13)),
                    upper_index := _bq_grid_find_first(_grid['cumulative'],
                        (1 + level) / 2 * _grid['total'] * (1 - 1e-13)),
                    level := level
                )
            ),
            lambda _grid: struct_insert(_grid, step := greatest(
                _bq_grid_get_value(_grid, _grid['mode_index'] + 1) - _grid['values'][_grid['mode_index']],
                _grid['values'][_grid['mode_index']] - _bq_grid_get_value(_grid, _grid['mode_index'] - 1)
            ))
        ),
        lambda _grid: struct_insert(
            _grid,
            is_discrete := coalesce(discrete::BOOLEAN, _grid['is_integer'] AND _grid['step'] <= 1),
            is_coarse := NOT coalesce(discrete::BOOLEAN, _grid['is_integer'] AND _grid['step'] <= 1)
                AND _grid['sd'] < _grid['step']
        )
    ), lambda _grid: {
        'estimate': _grid['mean'],
        'sd': CASE WHEN _grid['is_coarse'] THEN greatest(_grid['sd'], _grid['step'] / sqrt(12)) ELSE _grid['sd'] END,
        'mode': _grid['values'][_grid['mode_index']],
        'lower': _bq_grid_bound(_grid, _grid['lower_index'], -1),
        'upper': _bq_grid_bound(_grid, _grid['upper_index'], 1),
        'note': CASE
            WHEN _grid['total'] IS NULL THEN 'no grid point has a positive probability'
            WHEN discrete::BOOLEAN THEN NULL
            WHEN greatest(_grid['masses'][1], _grid['masses'][-1]) > 0.02 * _grid['max_mass']
                THEN 'there is probability at the edge of the grid: widen it, unless the parameter ends there'
            WHEN _grid['is_coarse']
                THEN 'the step is too large for the posterior, so the bounds are the neighboring grid values'
        END
    })[1];

-- The posterior mean, standard deviation, mode and credible interval of one parameter of a grid.
-- Rows with the same value are added up, so on a grid of several parameters this describes the marginal of one.
-- probability need not sum to 1. The interval has equal tails, and allows for the values between the grid's.
-- discrete := true declares that there are none, so the interval ends on grid values. That is the default for an
-- integer column with a step of 1. note reports a grid that is too coarse or too short.
-- Kind: aggregate
-- Returns: STRUCT of estimate (the mean), sd, mode (the smallest, in a tie), lower, upper, note.
-- Example: SELECT unnest(grid_summary(value, binomial_pmf(13, 100, value))) FROM param_grid(0, 1, 0.01)
CREATE OR REPLACE MACRO grid_summary(value, probability, level := 0.95, discrete := NULL) AS
    _bq_grid_summarize(
        _bq_grid_marginalize(list({
            'value': _bq_check_finite('grid_summary', 'value', value),
            'mass': _bq_check_non_negative('grid_summary', 'probability', probability),
            'is_integer': contains(typeof(value), 'INT')
        })),
        _bq_check_level('grid_summary', level), discrete
    );
