-- A posterior's CDF as a table of polynomials, which cost a fraction of an incomplete beta function to evaluate.
--
-- A distribution is {a, b, location, scale}, and describes u = link(metric). For the link 'identity',
-- u = location + scale * (Student's t on a degrees of freedom). For 'logit' and 'log',
-- u = location + logit(Beta(a, b)).
-- A CDF table has three cells to each unit of t, where u = center + scale * sinh(t): narrow cells in the bulk and wide
-- ones in the tails. Only densities are evaluated, and the sum over the cells normalises them.

-- Gauss-Legendre points on [0, 1].
CREATE OR REPLACE MACRO _bq_ab_get_cell_points() AS '[
    0.0198550717512319, 0.101666761293187, 0.237233795041836, 0.408282678752175,
    0.591717321247825, 0.762766204958164, 0.898333238706813, 0.980144928248768
]'::DOUBLE[];

-- Maps the densities at those points s to the coefficients of s, s^2, ..., s^8 in their integral:
-- the inverse of the matrix whose entry (j, k) is k * s[j]^(k - 1).
CREATE OR REPLACE MACRO _bq_ab_get_integration_matrix() AS '[
    [1.58068706303095, -0.991204158311718, 0.710156890317249, -0.512655633801374,
     0.353730418106446, -0.220871366704441, 0.112177210208717, -0.0320204228458325],
    [-17.0991097204928, 30.8085796873529, -24.0689032680902, 17.8277833421559,
     -12.435393527908, 7.80658606514546, -3.97594326583015, 1.13640068766691],
    [89.7578545242357, -214.282461164939, 230.628247664379, -186.205169969063,
     134.556264074546, -85.9429256476139, 44.1638207294876, -12.6756302110314],
    [-260.898693468237, 708.910822511217, -911.345446945696, 842.182585981701,
     -646.567588755266, 425.708334185321, -222.257887267329, 64.2678737582878],
    [442.038429815285, -1290.73534018582, 1848.14737938181, -1902.50845964898,
     1577.19440436059, -1084.14964040132, 579.4589440638, -169.445717385369],
    [-434.504514614732, 1326.55632643052, -2038.40027224628, 2274.86743449331,
     -2027.7993780955, 1468.65737836994, -809.941104406057, 240.564130068796],
    [229.666024485124, -722.273318612084, 1165.51697513455, -1382.1950900221,
     1311.60421676558, -1002.73329116988, 574.668969462236, -174.254486043428],
    [-50.4900638160689, 162.11778600929, -271.031283288055, 336.72491334846,
     -336.72491334846, 271.031283288055, -162.11778600929, 50.490063816069]
]'::DOUBLE[][];

-- The log density of logit(Beta(a, b)), for a <= b, at distance v from its mode, less the log density at the mode.
CREATE OR REPLACE MACRO _bq_ab_compute_log_density(v, a, b) AS
    a * v - (a + b) * CASE WHEN v > 600e0 THEN v + ln(a / (a + b)) ELSE _bq_log1p(a / (a + b) * _bq_expm1(v)) END;

-- The distance at which the tail of logit(Beta(a, b)) whose shape is a falls to about 1e-10:
-- a normal distribution's distance, plus an exponential's for a small shape.
CREATE OR REPLACE MACRO _bq_ab_compute_tail_length(a, b) AS
    6.7e0 * sqrt(1e0 / (a + 1e0) + 1e0 / (b + 1e0)) + (8e0 + 128e0 / (8e0 + a)) / a;

-- The grid of a distribution d, in the variable v = offset + width * sinh(t), where u = origin + unit * v.
-- offset is the point of greatest curvature, far from the mode if a shape is tiny; low and high are measured from it.
-- The shapes are sorted, and sign is -1 if that mirrors the density.
CREATE OR REPLACE MACRO _bq_ab_lay_out_grid(link, d) AS
    CASE WHEN link = 'identity' THEN {
        'a': d['a'], 'b': d['a'], 'sign': 1e0, 'origin': d['location'], 'unit': d['scale'],
        'offset': 0e0, 'width': 3e0 * sqrt(d['a'] / (d['a'] + 3e0)),
        -- One degree of freedom fewer, so that the tails of an expectation are covered too.
        'low': -sqrt(d['a'] * _bq_expm1(48e0 / greatest(d['a'] - 1e0, 1e0))),
        'high': sqrt(d['a'] * _bq_expm1(48e0 / greatest(d['a'] - 1e0, 1e0)))
    } ELSE {
        'a': least(d['a'], d['b']), 'b': greatest(d['a'], d['b']),
        'sign': CASE WHEN d['a'] > d['b'] THEN -1e0 ELSE 1e0 END,
        'origin': d['location'] + ln(d['a'] / d['b']), 'unit': 1e0,
        'offset': ln((1e0 + 1e0 / d['a']) / (1e0 + 1e0 / d['b'])),
        'width': 3e0 * sqrt(1e0 / (d['a'] + 1e0) + 1e0 / (d['b'] + 1e0)),
        'low': -_bq_ab_compute_tail_length(d['a'], d['b']),
        'high': _bq_ab_compute_tail_length(d['b'], d['a'])
    } END;

-- The density in t, up to a constant, at each Gauss-Legendre point of the cell cell_index.
CREATE OR REPLACE MACRO _bq_ab_compute_cell_densities(link, grid, cell_index) AS
    _bq_ab_get_cell_points().list_transform(
        lambda _point: {'sinh': sinh((cell_index + _point) / 3e0), 'grid': grid}
    ).list_transform(lambda _point: {
        'v': _point['grid']['sign'] * (_point['grid']['offset'] + _point['grid']['width'] * _point['sinh']),
        'cosh': sqrt(1e0 + _point['sinh'] * _point['sinh']), 'a': _point['grid']['a'], 'b': _point['grid']['b']
    }).list_transform(lambda _point: _point['cosh'] * exp(CASE WHEN link = 'identity'
        THEN -(_point['a'] + 1e0) / 2e0 * _bq_log1p(_point['v'] * _point['v'] / _point['a'])
        ELSE _bq_ab_compute_log_density(_point['v'], _point['a'], _point['b'])
    END));

-- The CDF table of each distribution in a list: {center, scale, first (the index of its first cell), edges (in u),
-- cells}. A cell holds the coefficients of the CDF in s, from 0 to 1. The first and last cells are constant, and
-- extend to infinity.
CREATE OR REPLACE MACRO _bq_ab_tabulate_cdfs(link, distributions) AS
    list_transform(distributions, lambda _d: _bq_ab_lay_out_grid(link, _d)).list_transform(lambda _grid: {
        'center': _grid['origin'] + _grid['unit'] * _grid['offset'],
        'scale': _grid['unit'] * _grid['width'],
        'first': floor(3e0 * asinh(_grid['low'] / _grid['width']))::BIGINT - 1,
        'last': floor(3e0 * asinh(_grid['high'] / _grid['width']))::BIGINT + 1,
        'grid': {
            'a': _grid['a'], 'b': _grid['b'], 'sign': _grid['sign'], 'offset': _grid['offset'], 'width': _grid['width']
        }
    }).list_transform(lambda _table: struct_insert(
        _table,
        terms := generate_series(_table['first'], _table['last']).list_transform(
            lambda _index: CASE WHEN _index IN (_table['first'], _table['last'])
                THEN list_resize([]::DOUBLE[], 8, 0) ELSE _bq_ab_compute_cell_densities(link, _table['grid'], _index)
            END
        ).list_transform(lambda _densities:
            _bq_ab_get_integration_matrix().list_transform(lambda _row: list_dot_product(_row, _densities))
        )
    )).list_transform(
        lambda _table: struct_insert(_table, masses := _table['terms'].list_transform(lambda _terms: list_sum(_terms)))
    ).list_transform(
        lambda _table: struct_insert(_table, total := list_sum(_table['masses']))
    ).list_transform(lambda _table: {
        'center': _table['center'],
        'scale': _table['scale'],
        'first': _table['first'],
        'edges': generate_series(_table['first'] + 1, _table['last']).list_transform(
            lambda _index: _table['center'] + _table['scale'] * sinh(_index / 3e0)
        ),
        'cells': _table['terms'].list_transform(lambda _terms, _index: {
            'terms': _terms, 'below': coalesce(list_sum(_table['masses'][:_index - 1]), 0e0), 'total': _table['total']
        }).list_transform(lambda _c: {
            'c0': _c['below'] / _c['total'], 'c1': _c['terms'][1] / _c['total'], 'c2': _c['terms'][2] / _c['total'],
            'c3': _c['terms'][3] / _c['total'], 'c4': _c['terms'][4] / _c['total'], 'c5': _c['terms'][5] / _c['total'],
            'c6': _c['terms'][6] / _c['total'], 'c7': _c['terms'][7] / _c['total'], 'c8': _c['terms'][8] / _c['total']
        })
    });

-- The position of u in a CDF table: the integer part is the cell's offset, and the fraction is s within the cell.
CREATE OR REPLACE MACRO _bq_ab_locate(cdf, u) AS
    least(greatest(3e0 * asinh((u - cdf['center']) / cdf['scale']) - cdf['first'], 0e0), len(cdf['edges']));

CREATE OR REPLACE MACRO _bq_ab_get_cell(cdf, position) AS cdf['cells'][floor(position)::BIGINT + 1];

-- The CDF polynomial of a cell, at the local coordinate s.
CREATE OR REPLACE MACRO _bq_ab_evaluate_cdf(cell, s) AS
    cell['c0'] + s * (cell['c1'] + s * (cell['c2'] + s * (cell['c3'] + s * (cell['c4']
        + s * (cell['c5'] + s * (cell['c6'] + s * (cell['c7'] + s * cell['c8'])))))));

-- The derivative of the CDF in s.
CREATE OR REPLACE MACRO _bq_ab_evaluate_density(cell, s) AS
    cell['c1'] + s * (2e0 * cell['c2'] + s * (3e0 * cell['c3'] + s * (4e0 * cell['c4']
        + s * (5e0 * cell['c5'] + s * (6e0 * cell['c6'] + s * (7e0 * cell['c7'] + s * 8e0 * cell['c8']))))));

-- Maps quadrature nodes {u, weight} to {u, cell, s, weight}, with the weight converted from u to s.
CREATE OR REPLACE MACRO _bq_ab_locate_nodes(cdf, nodes) AS
    list_transform(nodes, lambda _node: struct_insert(
        _node,
        position := _bq_ab_locate(cdf, _node['u']),
        jacobian := 3e0 / sqrt(cdf['scale'] ^ 2e0 + (_node['u'] - cdf['center']) ^ 2e0)
    )).list_transform(lambda _node: {
        'u': _node['u'], 'cell': _bq_ab_get_cell(cdf, _node['position']),
        's': _node['position'] - floor(_node['position']), 'weight': _node['weight'] * _node['jacobian']
    });

-- The u at which the CDF equals each probability in a list, by Newton's method within its cell.
CREATE OR REPLACE MACRO _bq_ab_invert_cdf(cdf, probabilities) AS
    list_transform(probabilities, lambda _p: {
        'p': _p, 'index': len(list_filter(cdf['cells'], lambda _cell: _cell['c0'] < _p))
    }).list_transform(
        lambda _target: struct_insert(_target, cell := cdf['cells'][_target['index']])
    ).list_transform(lambda _target: cdf['first'] + _target['index'] - 1 + list_reduce(
        list_resize([]::DOUBLE[], 10, 0.5),
        lambda _s, _unused: least(greatest(
            _s - (_bq_ab_evaluate_cdf(_target['cell'], _s) - _target['p'])
                / _bq_ab_evaluate_density(_target['cell'], _s),
            0e0
        ), 1e0)
    )).list_transform(lambda _position: cdf['center'] + cdf['scale'] * sinh(_position / 3e0));

CREATE OR REPLACE MACRO _bq_ab_invert_link(link, u) AS
    CASE link WHEN 'logit' THEN 1e0 / (1e0 + exp(-u)) WHEN 'log' THEN exp(u) ELSE u END;

-- Four Gauss-Legendre nodes, {u, weight}, in each interval of the sorted list breakpoints.
CREATE OR REPLACE MACRO _bq_ab_build_nodes(breakpoints) AS
    [breakpoints].list_transform(lambda _points: list_zip(_points[:-2], _points[2:]))[1]
        .list_transform(lambda _ends: {'middle': (_ends[1] + _ends[2]) / 2e0, 'half': (_ends[2] - _ends[1]) / 2e0})
        .list_transform(lambda _p: [
            {'u': _p['middle'] - _p['half'] * 0.861136311594053e0, 'weight': _p['half'] * 0.347854845137454e0},
            {'u': _p['middle'] - _p['half'] * 0.339981043584856e0, 'weight': _p['half'] * 0.652145154862546e0},
            {'u': _p['middle'] + _p['half'] * 0.339981043584856e0, 'weight': _p['half'] * 0.652145154862546e0},
            {'u': _p['middle'] + _p['half'] * 0.861136311594053e0, 'weight': _p['half'] * 0.347854845137454e0}
        ]).flatten();
