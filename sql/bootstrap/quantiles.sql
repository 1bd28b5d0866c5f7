-- The stored aggregates of quantiles. udfs/bootstrap/quantile.py is their compiled form, and gives the same bounds.

-- The fractional positions, from 0, of a quantile of n sorted values, of its two bounds, and of its two bounds at 95%.
-- A bound beyond the data is NULL. This is Hutson's (1999) interval. clustering is NULL or a STRUCT from
-- _bq_blb_measure_clustering, with which n gives way to Korn and Graubard's (1998) effective size.
CREATE OR REPLACE MACRO _bq_compute_quantile_positions(
    n, q, level, clustering := NULL::STRUCT(cluster_count DOUBLE, design_effect DOUBLE, df DOUBLE)
) AS
    _bq_convert_to_positions(
        n, q, _bq_compute_bound_logits({'n': n::DOUBLE, 'q': q, 'level': level, 'clustering': clustering})
    );

CREATE OR REPLACE MACRO _bq_convert_to_positions(n, q, logits) AS
    list_prepend((n - 1e0) * q, list_transform(logits, lambda _logit, _i: CASE
        WHEN _logit IS NULL THEN NULL
        WHEN _i % 2 = 1 THEN least(greatest(_bq_logistic(_logit) * (n + 1e0) - 1e0, 0e0), (n - 1e0) * q)
        ELSE greatest(least(_bq_logistic(_logit) * (n + 1e0) - 1e0, n - 1e0), (n - 1e0) * q)
    END));

-- The logits of the four bounds' fractions of n + 1, for a STRUCT(n, q, level, clustering). Call it outside lambdas,
-- where it is planned several times faster.
CREATE OR REPLACE MACRO _bq_compute_bound_logits(problem) AS
    _bq_logit_beta_quantiles(
        flatten(
            flatten(list_transform([problem], lambda _g: [_g, struct_update(_g, level := 0.95e0)]))
            .list_transform(lambda _g: struct_insert(_g, z := _bq_approximate_normal_score(_g['level'])))
            .list_transform(lambda _g: struct_insert(_g, t := list_transform(
                [_g['clustering']['df'], greatest(_g['n'] - 1e0, 1e0)],
                lambda _df: _bq_approximate_t_quantile(_g['z'], _df)
            ))).list_transform(lambda _g: struct_insert(
                _g,
                size := _g['n'] / greatest(_g['clustering']['design_effect'] * pow(_g['t'][1] / _g['t'][2], 2e0), 1e0),
                allowed := 1e0 - _g['level']
            )).list_transform(lambda _g: [
                -- miss is the probability that the most extreme value on this side misses; other, on the other side.
                struct_insert(
                    _g, side := -1e0, miss := pow(1e0 - _g['q'], _g['size']), other := pow(_g['q'], _g['size'])
                ),
                struct_insert(
                    _g, side := 1e0, miss := pow(_g['q'], _g['size']), other := pow(1e0 - _g['q'], _g['size'])
                )
            ])
        ).list_transform(lambda _b: {
            'p': 0.5e0 + _b['side'] * (0.5e0 - CASE
                WHEN coalesce(_b['clustering']['cluster_count'], _b['n']) < 2e0 OR _b['miss'] >= _b['allowed'] THEN NULL
                WHEN _b['other'] >= _b['allowed'] THEN _b['allowed'] / 2e0
                WHEN _b['miss'] + _b['other'] < _b['allowed']
                    THEN least(_b['allowed'] / 2e0, _b['allowed'] - _b['other'])
            END),
            'a': _b['q'] * (_b['size'] + 1e0), 'b': (1e0 - _b['q']) * (_b['size'] + 1e0)
        })
    );

-- A cluster's influence on the fraction of rows below the estimate. side is its sum of sign(x - estimate), and totals
-- is STRUCT(n, cluster_count, side) of the group.
CREATE OR REPLACE MACRO _bq_blb_compute_side_influence(size, side, totals) AS
    (side - size * totals['side'] / totals['n'])
        * _bq_blb_compute_leverage_factor(size / totals['n'], totals['cluster_count']);

-- STRUCT(cluster_count, design_effect, df), from the sums of powers of those influence values. totals also has untied,
-- the number of rows that differ from the estimate.
CREATE OR REPLACE MACRO _bq_blb_measure_clustering(totals, squares, fourths) AS
    {
        'cluster_count': totals['cluster_count']::DOUBLE,
        'design_effect': coalesce(squares / nullif(totals['untied'] - pow(totals['side'], 2) / totals['n'], 0), 1e0)
            * totals['cluster_count'] / nullif(totals['cluster_count'] - 1e0, 0),
        'df': _bq_compute_degrees_of_freedom(squares, fourths, totals['cluster_count'])
    };

-- A value of the sorted sample that lies below (side -1) or above (side 1) this fraction of the rows, or NULL.
-- For a random sample and the default z, by Bernstein's inequality, that fails with a probability under 1e-10.
CREATE OR REPLACE MACRO _bq_blb_find_bracket(sample, fraction, side, z := 7) AS
    sample[nullif(greatest(
        round(len(sample) * fraction + side * (z * sqrt(len(sample) * fraction * (1 - fraction)) + 25)), 0
    ), 0)::BIGINT];

-- The value at a fractional position of a sorted list, from 0.
CREATE OR REPLACE MACRO _bq_interpolate_sorted(sorted, position) AS
    sorted[floor(position)::BIGINT + 1]
        + (position - floor(position)) * (sorted[ceil(position)::BIGINT + 1] - sorted[floor(position)::BIGINT + 1]);

-- The values at the fractional positions among the x of row_list, in ascending order. n of those are not NULL.
-- Only the rows within a bracket from a systematic sample are sorted, unless that bracket proves too narrow.
-- The lambdas capture row_list, since a STRUCT would copy it at each step.
CREATE OR REPLACE MACRO _bq_blb_select_bound_values(row_list, n, positions) AS
    list_transform(
        [{
            'n': n, 'positions': positions,
            'sample': list_sort(list_filter(
                _bq_blb_list_values(
                    list_select(row_list, range(1, len(row_list) + 1, greatest(cbrt(len(row_list)), 1)::BIGINT))
                ),
                lambda _x: _x IS NOT NULL
            ), 'ASC')
        }],
        lambda _g: {
            'positions': _g['positions'],
            'low': coalesce(
                _bq_blb_find_bracket(_g['sample'], list_min(_g['positions']) / greatest(_g['n'], 1), -1, 3.5e0), '-inf'
            ),
            'high': coalesce(_bq_blb_find_bracket(
                _g['sample'], (list_max(_g['positions']) + 1) / greatest(_g['n'], 1), 1, 3.5e0
            ), 'inf')
        }
    ).list_transform(lambda _g: {
        'positions': _g['positions'],
        'skipped': list_count(list_transform(row_list, lambda _row: nullif(_row['x'] < _g['low'], false))),
        'inside': list_filter(row_list, lambda _row: _row['x'] BETWEEN _g['low'] AND _g['high'])
    }).list_transform(lambda _g: CASE
        WHEN _g['skipped'] <= list_min(_g['positions'])
            AND list_max(_g['positions']) <= _g['skipped'] + len(_g['inside']) - 1
        THEN _g
        ELSE {'positions': _g['positions'], 'skipped': 0, 'inside': row_list}
    END).list_transform(lambda _g: struct_update(
        _g, inside := list_sort(_bq_blb_list_values(_g['inside']), 'ASC', 'NULLS LAST')
    )
    ).list_transform(lambda _g: list_transform(
        _g['positions'], lambda _p: _bq_interpolate_sorted(_g['inside'], _p - _g['skipped'])
    ))[1];

-- The same for any row_list. DuckDB 2.0 fails on a lambda that captures an aggregate with a lambda in its argument.
CREATE OR REPLACE MACRO _bq_blb_select_values(row_list, n, positions) AS
    list_transform(
        [{'rows': row_list, 'n': n, 'positions': positions}],
        lambda _group: _bq_blb_select_bound_values(_group['rows'], _group['n'], _group['positions'])
    )[1];

CREATE OR REPLACE MACRO _bq_blb_list_values(row_list) AS list_transform(row_list, lambda _row: _row['x']);

-- The STRUCT that the native aggregate returns, from the values at _bq_compute_quantile_positions.
CREATE OR REPLACE MACRO _bq_blb_build_quantile_summary(n, is_finite, selected) AS
    {
        'n': n, 'is_finite': is_finite::INTEGER, 'estimate': selected[1], 'lower': selected[2], 'upper': selected[3],
        'error_lower': selected[4], 'error_upper': selected[5]
    };

-- The clustering of a list of _bq_blb_pack_value, with no cluster_count if cluster was left out.
CREATE OR REPLACE MACRO _bq_blb_measure_listed_clustering(row_list, q) AS
    _bq_blb_split_clusters(list_transform(
        CASE WHEN list_extract(row_list, 1)['cluster'] IS DISTINCT FROM 0
            THEN [list_filter(row_list, lambda _row: _row['x'] IS NOT NULL)] END,
        lambda _rows: {'rows': _rows, 'sorted': list_sort(list_transform(_rows, lambda _row: _row['x']), 'ASC')}
    ).list_transform(lambda _c: {
        'rows': _c['rows'], 'estimate': _bq_interpolate_sorted(_c['sorted'], greatest(len(_c['sorted']) - 1, 0) * q)
    }).list_transform(lambda _c: list_transform(
        _c['rows'], lambda _row: {'cluster': _row['cluster'], 'side': sign(_row['x'] - _c['estimate'])::DOUBLE}
    ))[1]).list_transform(lambda _rows: list_transform(_rows, lambda _row: _row['side']))
    .list_value().list_transform(lambda _sides: {'sides': _sides, 'totals': {
        'n': len(flatten(_sides)), 'cluster_count': len(_sides), 'side': list_sum(flatten(_sides)),
        'untied': list_dot_product(flatten(_sides), flatten(_sides))
    }}).list_transform(lambda _c: {'totals': _c['totals'], 'squares': list_transform(
        _c['sides'], lambda _rows: pow(_bq_blb_compute_side_influence(len(_rows), list_sum(_rows), _c['totals']), 2e0)
    )}).list_transform(lambda _c: _bq_blb_measure_clustering(
        _c['totals'], list_sum(_c['squares']),
        list_sum(list_transform(_c['squares'], lambda _square: _square * _square))
    ))[1];

-- An element of the list that a stored quantile collects. x is NULL unless the row is complete.
CREATE OR REPLACE MACRO _bq_blb_pack_value(x, cluster, options) AS
    {
        'cluster': _bq_blb_hash_cluster(cluster),
        'x': CASE WHEN _bq_blb_is_valid(options) AND (_bq_blb_is_absent(cluster) OR cluster IS NOT NULL) THEN x END
    };

-- x is _bq_blb_list_values(row_list).
CREATE OR REPLACE MACRO _bq_blb_summarize_values(row_list, x, q, level) AS
    list_transform(
        [{
            'n': list_count(x),
            'is_finite': CASE WHEN isfinite(list_sum(x)) THEN true ELSE isfinite(list_min(x))
                AND isfinite(list_max(x)) END,
            'values': _bq_blb_select_values(row_list, list_count(x), list_transform(
                [{'n': greatest(list_count(x), 1), 'q': q, 'logits': _bq_compute_bound_logits({
                    'n': list_count(x)::DOUBLE, 'q': q, 'level': level,
                    'clustering': _bq_blb_measure_listed_clustering(row_list, q)
                })}],
                lambda _g: _bq_convert_to_positions(_g['n'], _g['q'], _g['logits'])
            )[1])
        }],
        lambda _g: _bq_blb_build_quantile_summary(_g['n'], _g['is_finite'], _g['values'])
    )[1];

CREATE OR REPLACE MACRO _bq_blb_summarize_quantile(row_list, q, level) AS
    _bq_blb_summarize_values(row_list, _bq_blb_list_values(row_list), q, level);

-- The result STRUCT. The standard error is the width of the 95% interval over 3.92.
CREATE OR REPLACE MACRO _bq_blb_finish_quantile(state) AS
    list_transform([state], lambda _s: CASE
        WHEN _s['is_finite'] = 1 AND isfinite(_s['estimate']) AND NOT coalesce(isinf(_s['upper'] - _s['lower']), false)
            THEN {
            'estimate': _s['estimate'], 'std_error': (_s['error_upper'] - _s['error_lower']) / 3.919927969080108e0,
            'lower': _s['lower'], 'upper': _s['upper'], 'n': _s['n']::BIGINT,
            'note': CASE
                WHEN coalesce(_s['lower'], _s['upper']) IS NULL THEN _bq_blb_too_few_note()
                WHEN _s['lower'] IS NULL THEN 'too few rows or clusters below this quantile for a lower bound'
                WHEN _s['upper'] IS NULL THEN 'too few rows or clusters above this quantile for an upper bound'
                WHEN _s['lower'] = _s['upper']
                    THEN 'the values are tied around this quantile, so the interval has no width'
            END
        }
        ELSE {
            'estimate': NULL, 'std_error': NULL, 'lower': NULL, 'upper': NULL, 'n': coalesce(_s['n'], 0)::BIGINT,
            'note': CASE WHEN _s['n'] > 0 THEN _bq_blb_not_finite_note() ELSE 'no data' END
        }
    END)[1];

-- A quantile, as quantile_cont gives it, with an interval.
-- Its bootstrap distribution is known exactly, so the bounds are the same with and without Python, and seed, subsets,
-- subset_size and resamples have no effect. A bound that would lie beyond the data is NULL, with a note.
-- The column is held in memory; blb_summary does not hold it.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares.
-- Example: SELECT origin, unnest(blb_quantile(arr_delay, 0.9)) FROM flights GROUP BY origin ORDER BY origin
CREATE OR REPLACE MACRO blb_quantile(
    x, q, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_quantile(_bq_blb_summarize_quantile(
        list(_bq_blb_pack_value(
            _bq_blb_check_number('blb_quantile', 'x', x), cluster,
            _bq_blb_check_options('blb_quantile', level, seed, subsets, subset_size, resamples)
        )),
        _bq_blb_check_q('blb_quantile', q), _bq_check_level('blb_quantile', level)
    ));

-- The median, with an interval. It is blb_quantile at 0.5.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares.
-- Example: SELECT species, unnest(blb_median(body_mass_g)) FROM penguins GROUP BY species ORDER BY species
CREATE OR REPLACE MACRO blb_median(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_quantile(_bq_blb_summarize_quantile(
        list(_bq_blb_pack_value(
            _bq_blb_check_number('blb_median', 'x', x), cluster,
            _bq_blb_check_options('blb_median', level, seed, subsets, subset_size, resamples)
        )),
        0.5e0, _bq_check_level('blb_median', level)
    ));
