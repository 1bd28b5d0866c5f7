-- blb_summary of a smooth statistic, in passes that can spill to disk. Each macro reads a CTE from _bq_blb_rows_sql,
-- and returns _bq_key and _bq_summary, which interval.sql describes.

-- On a Python connection this is one native aggregate instead.
CREATE OR REPLACE MACRO _bq_blb_summarize_by_row(source, stat, options) AS TABLE
    FROM query(CASE WHEN stat = 'mean'
        THEN 'SELECT _bq_key, _bq_blb_summarize_mean(_bq_x, NULL, NULL) AS _bq_summary FROM ' || source
            || ' GROUP BY _bq_key'
        -- In text, because a reopened file has lost a stored macro's NOT MATERIALIZED.
        ELSE 'WITH _bq_blb_units AS NOT MATERIALIZED (SELECT _bq_key, '
            || '{size: 1e0, x: _bq_x, y: _bq_y, xx: 0e0, xy: 0e0, yy: 0e0} AS unit FROM ' || source
            || ') FROM _bq_blb_summarize_units(''_bq_blb_units'', ' || _bq_literal(stat) || ', NULL)'
    END);

CREATE OR REPLACE MACRO _bq_blb_summarize_by_cluster(source, stat, options) AS TABLE
    WITH _bq_blb_units AS MATERIALIZED (
        SELECT _bq_key, {
            'size': count(_bq_x)::DOUBLE,
            'x': _bq_blb_clamp_mean(fsum(_bq_x), count(_bq_x), min(_bq_x), max(_bq_x)),
            'y': CASE WHEN _bq_blb_is_pair(stat)
                THEN _bq_blb_clamp_mean(fsum(_bq_y), count(_bq_x), min(_bq_y), max(_bq_y)) ELSE 0e0 END,
            'xx': CASE WHEN stat IN ('sd', 'corr') THEN covar_pop(_bq_x, _bq_x) * count(_bq_x) ELSE 0e0 END,
            'xy': CASE WHEN stat IN ('diff', 'corr') THEN covar_pop(_bq_x, _bq_y) * count(_bq_x) ELSE 0e0 END,
            'yy': CASE WHEN stat IN ('diff', 'corr') THEN covar_pop(_bq_y, _bq_y) * count(_bq_x) ELSE 0e0 END
        } AS unit
        FROM query_table(source) GROUP BY _bq_key, _bq_hash(_bq_cluster)
    )
    FROM _bq_blb_summarize_units('_bq_blb_units', stat, options);

-- An aggregate that gives lower_score and upper_score. On a Python connection it resamples.
CREATE OR REPLACE MACRO _bq_blb_resample_influence(influence, options) AS _bq_blb_no_scores();

-- Each complete unit, centered, beside the _bq_group and totals of its group.
CREATE OR REPLACE MACRO _bq_blb_join_totals(units, groups) AS TABLE
    SELECT _bq_group, totals, _bq_blb_center_unit(unit, totals) AS centered
    FROM query_table(units) AS _bq_unit
    JOIN _bq_hint_low_cardinality(groups) AS _bq_totals ON _bq_unit._bq_key IS NOT DISTINCT FROM _bq_totals._bq_key
    WHERE unit['x'] IS NOT NULL;

-- units is a CTE of _bq_key and unit, as influence.sql defines it.
CREATE OR REPLACE MACRO _bq_blb_summarize_units(units, stat, options) AS TABLE
    WITH _bq_blb_means AS MATERIALIZED (
        SELECT _bq_key, row_number() OVER (ORDER BY _bq_key) AS _bq_group, _bq_blb_add_means(stat, sums) AS totals
        FROM (
            SELECT _bq_key, {
                'n': sum(CASE WHEN unit['x'] IS NOT NULL THEN unit['size'] END), 'unit_count': count(unit['x'])::DOUBLE,
                'total_x': fsum(unit['size'] * unit['x']), 'total_y': fsum(unit['size'] * unit['y']),
                'min_x': min(unit['x']), 'max_x': max(unit['x']), 'min_y': min(unit['y']), 'max_y': max(unit['y'])
            } AS sums
            FROM query_table(units) GROUP BY _bq_key
        )
    ),
    _bq_blb_groups AS MATERIALIZED (
        SELECT _bq_key, _bq_group, struct_insert(totals, xx := xx, xy := xy, yy := yy) AS totals
        FROM _bq_blb_means LEFT JOIN (
            SELECT _bq_group, sum(_bq_blb_sum_products(centered, 'x', 'x', 'xx')) AS xx,
                sum(_bq_blb_sum_products(centered, 'x', 'y', 'xy')) AS xy,
                sum(_bq_blb_sum_products(centered, 'y', 'y', 'yy')) AS yy
            FROM _bq_blb_join_totals(units, '_bq_blb_means') WHERE stat IN ('sd', 'corr', 'diff') GROUP BY _bq_group
        ) USING (_bq_group)
    ),
    _bq_blb_terms AS (
        SELECT _bq_group, _bq_blb_compute_influence(stat, terms) AS influence,
            terms['factor'] * terms['first'] AS first, terms['factor'] * terms['second'] AS second
        FROM (
            -- Without unnest(), the optimizer inlines the terms at each use, and takes seconds.
            SELECT _bq_group, unnest([_bq_blb_compute_terms(stat, centered, totals)]) AS terms
            FROM _bq_blb_join_totals(units, '_bq_blb_groups')
        )
    ),
    _bq_blb_sums AS (
        SELECT _bq_group,
            CASE WHEN options IS NOT NULL THEN _bq_blb_resample_influence(influence, options) END AS scores,
            [_bq_aggregate_deviations(influence), _bq_aggregate_deviations(first),
                _bq_aggregate_deviations(second)] AS samples
        FROM _bq_blb_terms GROUP BY _bq_group
    )
    SELECT _bq_key, _bq_blb_build_summary(stat, with_estimate, fits, scores) AS _bq_summary
    FROM (
        SELECT _bq_key, scores, _bq_fit_tails(samples) AS fits,
            struct_insert(totals, estimate := _bq_blb_compute_estimate(stat, totals)) AS with_estimate
        FROM _bq_blb_sums RIGHT JOIN _bq_hint_low_cardinality('_bq_blb_groups') USING (_bq_group)
    );
