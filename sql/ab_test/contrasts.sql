-- The quantiles of a contrast between two posteriors, first and second: their difference or their ratio.
-- A contrast's kind names the map from the second's u to the u that the first has at a given value of the contrast:
--   'shift'             the difference under the identity link, and the log ratio under the log link
--   'product'           the ratio under the identity link, which may be negative
--   'logit_ratio'       the log ratio under the logit link
--   'logit_difference'  the difference under the logit link
--   'log_difference'    the difference under the log link

-- ln(x), or a finite value below every CDF table where x <= 0.
CREATE OR REPLACE MACRO _bq_ab_log_or_floor(x) AS coalesce(ln(nullif(greatest(x, 0e0), 0e0)), -1e150);

CREATE OR REPLACE MACRO _bq_ab_apply_contrast(kind, u, contrast) AS
    CASE kind
        WHEN 'shift' THEN u + contrast
        WHEN 'product' THEN u * contrast
        WHEN 'logit_ratio' THEN contrast - _bq_ab_log_or_floor(1e0 - exp(contrast) + exp(least(-u, 700e0)))
        WHEN 'log_difference' THEN _bq_ab_log_or_floor(exp(u) + contrast)
        ELSE _bq_ab_log_or_floor(_bq_logistic(u) + contrast) - _bq_ab_log_or_floor(_bq_logistic(-u) - contrast)
    END;

-- Nodes {u, weight} that average over the CDF table second, for one value of the contrast. Both tables are smooth
-- between the breakpoints. A 'product' changes sign at 0.
CREATE OR REPLACE MACRO _bq_ab_build_piecewise_nodes(kind, first, second, contrast) AS
    _bq_ab_locate_nodes(second, _bq_ab_build_nodes(list_sort(second['edges'] || list_filter(
        list_transform(
            CASE WHEN kind = 'product' THEN first['edges'] || [0e0] ELSE first['edges'] END,
            lambda _edge:
                _bq_ab_apply_contrast(kind, _edge, CASE WHEN kind = 'product' THEN 1e0 / contrast ELSE -contrast END)
        ),
        lambda _point: _point > second['edges'][1] AND _point < second['edges'][-1]
    ), 'ASC'))).list_transform(
        lambda _node: {'u': _node['u'], 'weight': _node['weight'] * _bq_ab_evaluate_density(_node['cell'], _node['s'])}
    );

-- Fewer nodes, for every value of the contrast, where both posteriors are near Gaussian and second is the narrower:
-- the midpoint rule in t, whose error then falls exponentially.
CREATE OR REPLACE MACRO _bq_ab_build_midpoint_nodes(second) AS
    range(2 * len(second['cells'])).list_transform(lambda _index: {
        'u': second['center'] + second['scale'] * sinh((second['first'] + _index / 2e0 + 0.25e0) / 3e0),
        'cell': second['cells'][_index // 2 + 1], 's': _index % 2 / 2e0 + 0.25e0
    }).list_transform(
        lambda _node: {'u': _node['u'], 'weight': _bq_ab_evaluate_density(_node['cell'], _node['s']) / 2e0}
    ).list_filter(lambda _node: _node['weight'] > 1e-11);

-- The probability that the contrast is above (is_upper) or below a value: the tail of first, averaged over nodes of
-- the second posterior. A negative denominator reverses the inequality.
CREATE OR REPLACE MACRO _bq_ab_integrate_tail(kind, first, nodes, contrast, is_upper) AS
    list_sum(list_transform(nodes, lambda _node: {
        'position': _bq_ab_locate(first, _bq_ab_apply_contrast(kind, _node['u'], contrast)),
        'weight': _node['weight'],
        'is_upper': (is_upper <> (kind = 'product' AND _node['u'] < 0e0))::DOUBLE
    }).list_transform(lambda _node: struct_insert(
        _node, cell := _bq_ab_get_cell(first, _node['position']), s := _node['position'] - floor(_node['position'])
    )).list_transform(
        lambda _node: _node['weight'] * abs(_node['is_upper'] - _bq_ab_evaluate_cdf(_node['cell'], _node['s']))
    ));

-- Tukey's approximation to the normal quantile. It linearises a CDF for the secant method, and is finite at 0 and 1.
CREATE OR REPLACE MACRO _bq_ab_approximate_probit(p) AS
    4.91e0 * (greatest(p, 0e0) ^ 0.14e0 - greatest(1e0 - p, 0e0) ^ 0.14e0);

-- One step of a root search, given the residual at search['x']: a secant step, or else bisection of the bracket
-- (low, high), or else a doubling step towards its open end. slope is the first estimate of dx / d(residual).
CREATE OR REPLACE MACRO _bq_ab_step_search(search, residual, slope) AS
    [residual].list_transform(lambda _residual: {
        'residual': _residual,
        'secant': search['x'] - _residual
            * coalesce((search['x'] - search['previous_x']) / nullif(_residual - search['residual'], 0e0), slope),
        'low': CASE WHEN _residual < 0e0 THEN search['x'] ELSE search['low'] END,
        'high': CASE WHEN _residual < 0e0 THEN search['high'] ELSE search['x'] END,
        'max_step': slope * 2e0 ^ search['step_count']
    }).list_transform(lambda _s: {
        'x': CASE
            WHEN _s['secant'] >= coalesce(_s['low'], _s['high'] - _s['max_step'])
                AND _s['secant'] <= coalesce(_s['high'], _s['low'] + _s['max_step'])
                AND (search['step_count'] < 8 OR abs(_s['residual']) < abs(search['residual']) / 4e0)
            THEN _s['secant']
            WHEN abs(_s['residual']) < 1e-7 THEN search['x']
            ELSE coalesce((_s['low'] + _s['high']) / 2e0, _s['low'] + _s['max_step'], _s['high'] - _s['max_step'])
        END,
        'previous_x': search['x'], 'residual': _s['residual'], 'low': _s['low'], 'high': _s['high'],
        'step_count': search['step_count'] + 1,
        -- A secant step's error is proportional to the product of the last two residuals.
        'is_done': abs(_s['residual'] * coalesce(search['residual'], 1e0)) < 1e-7
            AND (_s['secant'] >= _s['low'] AND _s['secant'] <= _s['high']) IS NOT FALSE
    })[1];

-- The contrast whose CDF has the approximate probit z. midpoint_nodes is NULL where that rule does not apply.
CREATE OR REPLACE MACRO _bq_ab_find_contrast_quantile(kind, first, second, midpoint_nodes, z, guess, slope) AS
    list_reduce(
        list_transform(range(CASE WHEN midpoint_nodes IS NULL THEN 48 ELSE 10 END), lambda _step: {
            'x': guess, 'previous_x': NULL::DOUBLE, 'residual': NULL::DOUBLE, 'low': NULL::DOUBLE,
            'high': NULL::DOUBLE, 'step_count': 0, 'is_done': false
        }),
        lambda _search, _unused: CASE WHEN _search['is_done'] THEN _search ELSE _bq_ab_step_search(
            _search,
            [_bq_ab_integrate_tail(
                kind, first, coalesce(midpoint_nodes, _bq_ab_build_piecewise_nodes(kind, first, second, _search['x'])),
                _search['x'], z > 0e0
            )].list_transform(lambda _tail: -sign(z) * _bq_ab_approximate_probit(_tail) - z)[1],
            slope
        ) END
    )['x'];

-- Takes the name of a relation like the one in _bq_ab_compare. Returns, for each pair, _bq_key, _bq_metric_index,
-- _bq_comparison_id and _bq_bounds: the intervals of arm - control and, unless the control's interval includes 0, of
-- arm / control.
CREATE OR REPLACE MACRO _bq_ab_bound_contrasts(tabulated) AS TABLE
    WITH _bq_ab_contrasts AS (
        SELECT _bq_key, _bq_metric_index, _bq_comparison_id, _bq_link, _bq_level, _bq_cdfs, _bq_control_index,
            _bq_is_ratio,
            CASE WHEN _bq_is_ratio
                THEN CASE _bq_link WHEN 'logit' THEN 'logit_ratio' WHEN 'log' THEN 'shift' ELSE 'product' END
                ELSE CASE _bq_link WHEN 'identity' THEN 'shift' ELSE _bq_link || '_difference' END
            END AS _bq_kind,
            -- The lower bound, median and upper bound of each arm, on the scale of the contrast.
            list_transform(_bq_quantiles, lambda _arm: list_transform(_arm, lambda _u: CASE
                WHEN NOT _bq_is_ratio THEN _bq_ab_invert_link(_bq_link, _u)
                WHEN _bq_link = 'logit' THEN least(_u, 0e0) - ln(1e0 + exp(-abs(_u)))
                ELSE _u
            END)) AS _bq_values,
            -- A small shape leaves a corner where a rate reaches 0 or 1, and so does a denominator that may be 0.
            list_bool_and(list_transform(_bq_distributions, lambda _d, _index:
                _d['a'] >= CASE WHEN _bq_is_ratio THEN 1.5e0 ELSE 10e0 END AND _d['b'] >= 10e0
                AND (NOT _bq_is_ratio OR _bq_link <> 'identity' OR _bq_cdfs[_index]['edges'][1] > 0e0)
            )) AS _bq_is_near_gaussian
        FROM (
            SELECT *, unnest(CASE
                WHEN _bq_link = 'identity'
                    AND sign(_bq_quantiles[_bq_control_index][1]) <> sign(_bq_quantiles[_bq_control_index][3])
                THEN [false] ELSE [false, true]
            END) AS _bq_is_ratio
            FROM query_table(tabulated) WHERE _bq_control_index IS NOT NULL
        )
    ),
    -- Midpoint nodes must come from the narrower posterior. Where that is the arm, the contrast is reversed.
    _bq_ab_ordered AS (
        SELECT *, CASE WHEN _bq_is_near_gaussian THEN CASE WHEN _bq_widths[1] < _bq_widths[2] THEN 1 ELSE 2 END
            ELSE _bq_control_index
        END AS _bq_second_index
        FROM (
            SELECT *, list_transform(
                _bq_values, lambda _arm: (_arm[3] - _arm[1]) / CASE _bq_kind WHEN 'product' THEN _arm[2] ELSE 1e0 END
            ) AS _bq_widths
            FROM _bq_ab_contrasts
        )
    ),
    -- The initial guess adds the two half-widths in quadrature (Zou and Donner's MOVER).
    _bq_ab_searches AS (
        SELECT *, _bq_side * _bq_ab_approximate_probit((1e0 + _bq_level) / 2e0) AS _bq_z,
            _bq_side * sqrt(
                (_bq_x[2 + _bq_side] - _bq_x[2]) ^ 2e0
                + ((_bq_y[2 - _bq_side] - _bq_y[2]) * CASE _bq_kind WHEN 'product' THEN _bq_median ELSE 1e0 END) ^ 2e0
            ) / CASE _bq_kind WHEN 'product' THEN abs(_bq_y[2]) ELSE 1e0 END AS _bq_half_width
        FROM (
            SELECT *, CASE _bq_kind WHEN 'product' THEN _bq_x[2] / _bq_y[2] ELSE _bq_x[2] - _bq_y[2] END AS _bq_median,
                CASE WHEN _bq_is_near_gaussian THEN _bq_ab_build_midpoint_nodes(_bq_second) END AS _bq_midpoint_nodes,
                unnest([-1, 1]) AS _bq_side
            FROM (
                SELECT *, _bq_cdfs[3 - _bq_second_index] AS _bq_first, _bq_cdfs[_bq_second_index] AS _bq_second,
                    _bq_values[3 - _bq_second_index] AS _bq_x, _bq_values[_bq_second_index] AS _bq_y
                FROM _bq_ab_ordered
            )
        )
    ),
    _bq_ab_roots AS (
        SELECT *, CASE WHEN _bq_second_index = _bq_control_index THEN 1e0 ELSE -1e0 END AS _bq_direction,
            _bq_ab_find_contrast_quantile(
                _bq_kind, _bq_first, _bq_second, _bq_midpoint_nodes, _bq_z, _bq_median + _bq_half_width,
                _bq_half_width / _bq_z
            ) AS _bq_root
        FROM _bq_ab_searches
    )
    SELECT _bq_key, _bq_metric_index, _bq_comparison_id, {
        'diff_lower': min(_bq_bound) FILTER (NOT _bq_is_ratio), 'diff_upper': max(_bq_bound) FILTER (NOT _bq_is_ratio),
        'ratio_lower': min(_bq_bound) FILTER (_bq_is_ratio), 'ratio_upper': max(_bq_bound) FILTER (_bq_is_ratio)
    } AS _bq_bounds
    FROM (
        SELECT *, CASE
            WHEN NOT _bq_is_ratio THEN _bq_root * _bq_direction
            WHEN _bq_kind = 'product' THEN _bq_root ^ _bq_direction
            ELSE exp(_bq_root * _bq_direction)
        END AS _bq_bound
        FROM _bq_ab_roots
    )
    GROUP BY _bq_key, _bq_metric_index, _bq_comparison_id;
