-- The stored aggregates of smooth statistics. Each collects its rows in one list, since DuckDB gives OVER only to a
-- macro with a single aggregate.

-- An element of that list. cluster is 0 if the argument was left out.
CREATE OR REPLACE MACRO _bq_blb_pack_row(x, y, cluster, options) AS
    {'cluster': CASE WHEN _bq_blb_is_valid(options) THEN _bq_blb_hash_cluster(cluster) END, 'x': x, 'y': y};

-- A list of each cluster's rows. Rows are STRUCTs whose first field is cluster.
CREATE OR REPLACE MACRO _bq_blb_split_clusters(row_list) AS
    list_transform([list_sort(row_list, 'ASC')], lambda _sorted: {
        'rows': _sorted,
        'starts': list_filter(
            range(1, len(_sorted) + 2), lambda _i: _sorted[_i]['cluster'] IS DISTINCT FROM _sorted[_i - 1]['cluster']
        )
    }).list_transform(lambda _all: list_transform(
        range(1, len(_all['starts'])),
        lambda _i: list_select(_all['rows'], range(_all['starts'][_i], _all['starts'][_i + 1]))
    ))[1];

-- The units of the complete rows, as influence.sql defines them.
CREATE OR REPLACE MACRO _bq_blb_list_units(row_list) AS
    list_transform(
        list_filter(row_list, lambda _row: _row['cluster'] = 0 AND _row['x'] + _row['y'] IS NOT NULL),
        lambda _row: {'size': 1e0, 'x': _row['x'], 'y': _row['y'], 'xx': 0e0, 'xy': 0e0, 'yy': 0e0}
    ) || list_transform(
        _bq_blb_split_clusters(
            list_filter(row_list, lambda _row: _row['cluster'] > 0 AND _row['x'] + _row['y'] IS NOT NULL)
        ),
        lambda _rows: {
            'origin': _rows[1],
            'x': list_transform(_rows, lambda _row: _row['x'] - _rows[1]['x']),
            'y': list_transform(_rows, lambda _row: _row['y'] - _rows[1]['y'])
        }
    ).list_transform(lambda _c: {
        'size': len(_c['x'])::DOUBLE,
        'x': _c['origin']['x'] + list_avg(_c['x']),
        'y': _c['origin']['y'] + list_avg(_c['y']),
        'xx': list_dot_product(_c['x'], _c['x']) - list_sum(_c['x']) * list_avg(_c['x']),
        'xy': list_dot_product(_c['x'], _c['y']) - list_sum(_c['x']) * list_avg(_c['y']),
        'yy': list_dot_product(_c['y'], _c['y']) - list_sum(_c['y']) * list_avg(_c['y'])
    });

-- A list of one STRUCT(units, totals): the centered units, and their totals as influence.sql takes them.
CREATE OR REPLACE MACRO _bq_blb_center_units(stat, unit_list) AS
    list_transform([unit_list], lambda _units: {
        'units': _units,
        'size': list_transform(_units, lambda _unit: _unit['size']),
        'x': list_transform(_units, lambda _unit: _unit['x']),
        'y': list_transform(_units, lambda _unit: _unit['y'])
    }).list_transform(lambda _g: {
        'units': _g['units'],
        'totals': {
            'n': list_sum(_g['size']), 'unit_count': len(_g['size'])::DOUBLE,
            'total_x': list_dot_product(_g['size'], _g['x']), 'total_y': list_dot_product(_g['size'], _g['y']),
            'min_x': list_min(_g['x']), 'max_x': list_max(_g['x']), 'min_y': list_min(_g['y']),
            'max_y': list_max(_g['y'])
        }
    }).list_transform(lambda _g: {'units': _g['units'], 'totals': _bq_blb_add_means(stat, _g['totals'])}
    ).list_transform(lambda _g: {
        'units': list_transform(_g['units'], lambda _unit: _bq_blb_center_unit(_unit, _g['totals'])),
        'totals': _g['totals']
    }).list_transform(lambda _g: {
        'units': _g['units'],
        'totals': struct_insert(
            _g['totals'],
            xx := list_sum(list_transform(_g['units'], lambda _unit: _bq_blb_sum_products(_unit, 'x', 'x', 'xx'))),
            xy := list_sum(list_transform(_g['units'], lambda _unit: _bq_blb_sum_products(_unit, 'x', 'y', 'xy'))),
            yy := list_sum(list_transform(_g['units'], lambda _unit: _bq_blb_sum_products(_unit, 'y', 'y', 'yy')))
        )
    });

-- Three inputs of _bq_fit_tails: the influence values, which also carry the totals, and the two components.
CREATE OR REPLACE MACRO _bq_blb_list_samples(stat, unit_list) AS
    list_transform(_bq_blb_center_units(stat, unit_list), lambda _g: {
        'terms': list_transform(_g['units'], lambda _unit: _bq_blb_compute_terms(stat, _unit, _g['totals'])),
        'totals': struct_insert(_g['totals'], estimate := _bq_blb_compute_estimate(stat, _g['totals']))
    }).list_transform(lambda _g: [
        {'totals': _g['totals'], 'values': list_transform(
            _g['terms'], lambda _terms: _bq_blb_compute_influence(stat, _terms)
        )},
        {'totals': NULL, 'values': list_transform(_g['terms'], lambda _terms: _terms['factor'] * _terms['first'])},
        {'totals': NULL, 'values': list_transform(_g['terms'], lambda _terms: _terms['factor'] * _terms['second'])}
    ])[1].list_transform(lambda _part: struct_update(
        _part, values := list_sort(list_filter(_part['values'], lambda _u: _u IS NOT NULL), 'ASC')
    )).list_transform(lambda _part: struct_insert(_bq_reduce_deviations(_part['values']), totals := _part['totals']));

-- The summary that interval.sql describes, of a list of _bq_blb_pack_row.
CREATE OR REPLACE MACRO _bq_blb_summarize_rows(stat, row_list) AS
    list_transform(
        [_bq_fit_tails(_bq_blb_list_samples(stat, _bq_blb_list_units(row_list)))],
        lambda _fits: _bq_blb_build_summary(stat, _fits[1]['totals'], _fits, _bq_blb_no_scores())
    )[1];

-- The result of _bq_aggregate_values for the clusters of a list of _bq_blb_pack_row. The mean has its own form of
-- _bq_blb_summarize_rows because every call of blb_mean plans it.
CREATE OR REPLACE MACRO _bq_blb_reduce_clustered_mean(row_list) AS
    list_transform(
        [list_transform(
            _bq_blb_split_clusters(list_filter(row_list, lambda _row: _row['cluster'] + _row['x'] IS NOT NULL)),
            lambda _rows: list_transform(_rows, lambda _row: _row['x'])
        )],
        lambda _clusters: {
            'sizes': list_transform(_clusters, lambda _x: len(_x)), 'n': len(flatten(_clusters)),
            'total': list_sum(flatten(_clusters)),
            'means': list_transform(
                _clusters, lambda _x: _bq_blb_clamp_mean(list_sum(_x), len(_x), list_min(_x), list_max(_x))
            )
        }
    ).list_transform(lambda _g: struct_insert(_g, minimum := list_min(_g['means']), maximum := list_max(_g['means']))
    ).list_transform(lambda _g: struct_insert(
        _g,
        mean := _bq_blb_clamp_mean(_g['total'], _g['n'], _g['minimum'], _g['maximum']),
        scale := greatest(-_g['minimum'], _g['maximum'], 1e-300)
    )).list_transform(lambda _g: struct_insert(_g, influence := list_sort(list_transform(_g['sizes'], lambda _size, _i:
        _size * ((_g['means'][_i] - _g['mean']) / _g['scale'])
            * _bq_blb_compute_leverage_factor(_size / _g['n'], len(_g['sizes']))
    ), 'ASC'))).list_transform(lambda _g: {
        'n': _g['n'], 'scale': _g['scale'], 'mean': _g['mean'], 'total': _g['total'], 'minimum': _g['minimum'],
        'maximum': _g['maximum'],
        'sample': _bq_reduce_deviations(_g['influence'])
    })[1];

-- The summary of a mean. Without clusters it needs no list: DuckDB drops the branch that is not taken.
CREATE OR REPLACE MACRO _bq_blb_summarize_mean(x, cluster, options) AS
    _bq_fit_tails(list_transform(
        [CASE WHEN _bq_blb_is_absent(first(cluster))
            THEN _bq_aggregate_values(x, _bq_blb_is_valid(options))
            ELSE _bq_blb_reduce_clustered_mean(list(_bq_blb_pack_row(x, 0e0, cluster, options)))
        END],
        lambda _g: struct_insert(_g['sample'], context := _g)
    )).list_transform(lambda _fit: struct_insert(_fit['context'], fit := _fit)).list_transform(lambda _g: {
        'n': _g['n'], 'unit_count': _g['fit']['unit_count'], 'is_finite': isfinite(_g['total'])::INTEGER,
        'estimate': _g['mean'],
        'std_error': _g['scale'] / _g['n']
            * sqrt(_g['fit']['squares'] / nullif(1e0 - 1e0 / _g['fit']['unit_count'], 0)),
        'squares': _g['fit']['squares'], 'cubes': _g['fit']['cubes'], 'fourths': _g['fit']['fourths'],
        'minimum': _g['minimum'], 'maximum': _g['maximum'], 'second': {'unit_count': NULL::DOUBLE},
        'first': {'unit_count': _g['fit']['unit_count'], 'tail_index': _g['fit']['tail_index'],
            'tail_scale': _g['fit']['tail_scale']},
        'lower_score': NULL::DOUBLE, 'upper_score': NULL::DOUBLE
    })[1];
