-- The numerical integrals over the posteriors of a set of arms.

-- Scalar: ab_test.compare.compare_arms(BIGINT, DOUBLE[], BIGINT, BOOLEAN, DOUBLE) -> STRUCT(
--   lower DOUBLE[], upper DOUBLE[], prob_best DOUBLE[], best_mean DOUBLE,
--   diff_lower DOUBLE, diff_upper DOUBLE, ratio_lower DOUBLE, ratio_upper DOUBLE)

-- Breakpoints across a CDF table, at least piece_count to a cell. They are multiples of a power of two, so that
-- similar arms share them and the grid stops growing with the number of arms.
CREATE OR REPLACE MACRO _bq_ab_list_breakpoints(cdf, piece_count) AS
    generate_series(0, (len(cdf['edges']) - 1) * 2 * piece_count).list_transform(
        lambda _index: sinh((cdf['first'] + 1 + _index / (2e0 * piece_count)) / 3e0)
    ).list_transform(lambda _z: {
        'u': cdf['center'] + cdf['scale'] * _z,
        'step': 2e0 ^ floor(log2(cdf['scale'] * sqrt(1e0 + _z * _z) / (3e0 * piece_count)))
    }).list_transform(lambda _point: round(_point['u'] / _point['step']) * _point['step']);

-- Takes the name of a relation like the one in _bq_ab_compare, and adds _bq_prob_best, a list, and _bq_best_mean, the
-- expected value of the best arm. Arm k is the best with density f[k] times the product of the other arms' CDFs, or
-- of their upper tails where lower is better.
CREATE OR REPLACE MACRO _bq_ab_rank_arms(tabulated) AS TABLE
    -- Only arms that can be the best need breakpoints. The best of many has a narrower distribution than each of them.
    WITH _bq_ab_grids AS (
        SELECT *, _bq_ab_build_nodes(list_sort(list_distinct(flatten(list_transform(
            list_filter(_bq_cdfs, lambda _cdf: CASE WHEN _bq_lower_is_better
                THEN _cdf['edges'][1] <= _bq_min_high ELSE _cdf['edges'][-1] >= _bq_max_low
            END),
            lambda _cdf: _bq_ab_list_breakpoints(_cdf, _bq_piece_count)
        ))), 'ASC')) AS _bq_nodes
        FROM (
            SELECT *, round(ln(len(_bq_cdfs) + 1) + 0.1e0)::BIGINT AS _bq_piece_count,
                list_min(list_transform(_bq_cdfs, lambda _cdf: _cdf['edges'][-1])) AS _bq_min_high,
                list_max(list_transform(_bq_cdfs, lambda _cdf: _cdf['edges'][1])) AS _bq_max_low
            FROM query_table(tabulated)
        )
    ),
    _bq_ab_evaluated AS (
        SELECT *, list_transform(_bq_cdfs, lambda _c: _bq_ab_locate_nodes(_c, _bq_nodes).list_transform(lambda _n: {
            'prob_worse': abs(_bq_lower_is_better::DOUBLE - _bq_ab_evaluate_cdf(_n['cell'], _n['s'])),
            'mass': abs(_n['weight'] * _bq_ab_evaluate_density(_n['cell'], _n['s']))
        })) AS _bq_values
        FROM _bq_ab_grids
    ),
    _bq_ab_weighted AS (
        SELECT *, list_transform(_bq_values, lambda _arm: list_transform(
            _arm, lambda _value, _i: _value['mass'] * _bq_prob_all_worse[_i] / greatest(_value['prob_worse'], 1e-300)
        )) AS _bq_best_masses
        FROM (
            SELECT *,
                list_transform(
                    range(1, len(_bq_nodes) + 1),
                    lambda _i: list_product(list_transform(_bq_values, lambda _arm: _arm[_i]['prob_worse']))
                ) AS _bq_prob_all_worse,
                list_transform(_bq_nodes, lambda _node: _bq_ab_invert_link(_bq_link, _node['u'])) AS _bq_node_values
            FROM _bq_ab_evaluated
        )
    )
    SELECT *, list_transform(_bq_best_masses, lambda _masses: list_sum(_masses) / _bq_total_mass) AS _bq_prob_best,
        list_sum(list_transform(_bq_best_masses, lambda _masses: list_dot_product(_masses, _bq_node_values)))
            / _bq_total_mass AS _bq_best_mean
    FROM (SELECT *, list_sum(flatten(_bq_best_masses)) AS _bq_total_mass FROM _bq_ab_weighted);

-- Takes the name of a relation with a row for each set of arms: _bq_key, _bq_metric_index and _bq_comparison_id, which
-- identify it, _bq_link, _bq_distributions, _bq_lower_is_better, _bq_level, and _bq_control_index, which is NULL unless
-- the set is one arm and its control. Adds _bq_integrals: lower, upper and prob_best, with an entry for each
-- distribution, then best_mean and the bounds of _bq_ab_bound_contrasts.
CREATE OR REPLACE MACRO _bq_ab_compare(comparisons) AS TABLE
    WITH _bq_ab_tabulated AS MATERIALIZED (
        SELECT *, list_transform(
            _bq_cdfs, lambda _cdf: _bq_ab_invert_cdf(_cdf, [(1e0 - _bq_level) / 2e0, 0.5e0, (1e0 + _bq_level) / 2e0])
        ) AS _bq_quantiles
        FROM (SELECT *, _bq_ab_tabulate_cdfs(_bq_link, _bq_distributions) AS _bq_cdfs FROM query_table(comparisons))
    )
    SELECT _bq_ranked.*, {
        'lower': list_transform(_bq_quantiles, lambda _u: _bq_ab_invert_link(_bq_link, _u[1])),
        'upper': list_transform(_bq_quantiles, lambda _u: _bq_ab_invert_link(_bq_link, _u[3])),
        'prob_best': _bq_prob_best, 'best_mean': _bq_best_mean,
        'diff_lower': _bq_bounds['diff_lower'], 'diff_upper': _bq_bounds['diff_upper'],
        'ratio_lower': _bq_bounds['ratio_lower'], 'ratio_upper': _bq_bounds['ratio_upper']
    } AS _bq_integrals
    FROM _bq_ab_rank_arms('_bq_ab_tabulated') AS _bq_ranked
    LEFT JOIN _bq_ab_bound_contrasts('_bq_ab_tabulated') USING (_bq_key, _bq_metric_index, _bq_comparison_id);

-- The same, for a call with segments. Only those repay loading the compiled kernel.
CREATE OR REPLACE MACRO _bq_ab_compare_many(comparisons) AS TABLE FROM _bq_ab_compare(comparisons);

CREATE OR REPLACE TEMP MACRO _bq_ab_compare_many(comparisons) AS TABLE
    SELECT *, _py_ab_test_compare_compare_arms(
        list_position(['identity', 'log', 'logit'], _bq_link)::BIGINT,
        flatten(list_transform(_bq_distributions, lambda _d: [_d['a'], _d['b'], _d['location'], _d['scale']])),
        _bq_control_index::BIGINT, _bq_lower_is_better, _bq_level
    ) AS _bq_integrals
    FROM query_table(comparisons);
