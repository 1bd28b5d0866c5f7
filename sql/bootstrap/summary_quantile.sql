-- blb_summary of a quantile, in passes that can spill to disk. source is a CTE from _bq_blb_rows_sql.
-- A random sample brackets the positions, so that only the values within the bracket are sorted. It has no effect on
-- the result. targets is a relation of _bq_key, n, is_finite and positions (fractional, from 0).

CREATE OR REPLACE MACRO _bq_blb_count_rows(source) AS TABLE
    SELECT _bq_key, count(_bq_x) AS n, bool_and(isfinite(_bq_x)) AS is_finite FROM query_table(source) GROUP BY _bq_key;

-- A relation with one row for each group, plus _bq_group: grouping by one integer is faster than by a STRUCT.
CREATE OR REPLACE MACRO _bq_blb_number_groups(groups) AS TABLE
    SELECT *, row_number() OVER (ORDER BY _bq_key) AS _bq_group FROM query_table(groups);

-- A random sample of about n^0.7 values of each large group.
CREATE OR REPLACE MACRO _bq_blb_sample_values(source, targets) AS TABLE
    WITH _bq_blb_large AS (SELECT _bq_key, n ** -0.3 AS fraction FROM query_table(targets) WHERE n > 20000)
    SELECT _bq_row._bq_key, list(_bq_x) AS sample
    FROM query_table(source) AS _bq_row
    JOIN _bq_hint_low_cardinality('_bq_blb_large') AS _bq_large ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_large._bq_key
    WHERE CASE WHEN _bq_x IS NOT NULL THEN random() END < fraction GROUP BY _bq_row._bq_key;

-- _bq_key, low and high, which are NULL where there is no bracket.
CREATE OR REPLACE MACRO _bq_blb_find_brackets(targets, samples) AS TABLE
    SELECT _bq_target._bq_key, _bq_blb_find_bracket(sorted, list_min(positions) / n, -1) AS low,
        _bq_blb_find_bracket(sorted, (list_max(positions) + 1) / n, 1) AS high
    FROM query_table(targets) AS _bq_target
    LEFT JOIN (
        SELECT _bq_key, list_sort(flatten(list(sample))) AS sorted FROM query_table(samples) GROUP BY _bq_key
    ) AS _bq_sample
        ON _bq_target._bq_key IS NOT DISTINCT FROM _bq_sample._bq_key;

-- _bq_key, x and row_count, with x clamped to the bracket.
CREATE OR REPLACE MACRO _bq_blb_count_values(source, brackets) AS TABLE
    WITH _bq_blb_numbered AS MATERIALIZED (FROM _bq_blb_number_groups(brackets))
    SELECT _bq_key, x, row_count
    FROM (
        SELECT _bq_group, least(greatest(_bq_x, low), high) AS x, count(*) AS row_count
        FROM query_table(source) AS _bq_row
        JOIN _bq_hint_low_cardinality('_bq_blb_numbered') AS _bq_bracket ON _bq_row._bq_key IS NOT DISTINCT FROM _bq_bracket._bq_key
        WHERE _bq_x IS NOT NULL GROUP BY ALL
    ) JOIN _bq_hint_low_cardinality('_bq_blb_numbered') USING (_bq_group);

-- _bq_key and _bq_summary, as _bq_blb_build_quantile_summary gives it. A value may have several rows in value_counts.
CREATE OR REPLACE MACRO _bq_blb_select_counted(targets, value_counts) AS TABLE
    WITH _bq_blb_numbered AS MATERIALIZED (FROM _bq_blb_number_groups(targets)),
    _bq_blb_ranked AS (
        SELECT _bq_group, x,
            (
                sum(row_count) OVER (PARTITION BY _bq_group ORDER BY x ROWS UNBOUNDED PRECEDING) - row_count
            )::BIGINT AS rank
        FROM query_table(value_counts) AS _bq_value
        JOIN _bq_hint_low_cardinality('_bq_blb_numbered') AS _bq_target ON _bq_value._bq_key IS NOT DISTINCT FROM _bq_target._bq_key
    ),
    _bq_blb_ranks AS (
        SELECT _bq_group, unnest([floor(position), ceil(position)])::BIGINT AS rank
        FROM (SELECT _bq_group, unnest(positions) AS position FROM _bq_blb_numbered) WHERE position IS NOT NULL
    ),
    _bq_blb_selected AS (
        SELECT _bq_group, list(rank) AS ranks, list(x) AS xs
        FROM _bq_blb_ranks ASOF JOIN _bq_blb_ranked USING (_bq_group, rank) GROUP BY _bq_group
    )
    SELECT _bq_key, _bq_blb_build_quantile_summary(n, is_finite, selected) AS _bq_summary
    FROM (
        SELECT _bq_key, n, is_finite, list_transform(positions, lambda _p: xs[list_position(ranks, floor(_p))]
            + (_p - floor(_p)) * (xs[list_position(ranks, ceil(_p))] - xs[list_position(ranks, floor(_p))])) AS selected
        FROM _bq_blb_numbered LEFT JOIN _bq_blb_selected USING (_bq_group)
    );

CREATE OR REPLACE MACRO _bq_blb_select_targets(source, targets) AS TABLE
    WITH _bq_blb_samples AS (FROM _bq_blb_sample_values(source, targets)),
    _bq_blb_brackets AS (FROM _bq_blb_find_brackets(targets, '_bq_blb_samples')),
    _bq_blb_value_counts AS (FROM _bq_blb_count_values(source, '_bq_blb_brackets'))
    FROM _bq_blb_select_counted(targets, '_bq_blb_value_counts');

-- The targets without clusters. A group may have several rows in counts, from _bq_blb_count_rows.
CREATE OR REPLACE MACRO _bq_blb_locate_targets(counts, q, level) AS TABLE
    SELECT *, CASE WHEN n > 0 THEN _bq_compute_quantile_positions(n, _bq_q, _bq_level) END AS positions
    FROM (
        SELECT _bq_key, sum(n)::BIGINT AS n, bool_and(is_finite) AS is_finite FROM query_table(counts) GROUP BY _bq_key
    ),
        (SELECT coalesce(q, 0.5)::DOUBLE AS _bq_q, level::DOUBLE AS _bq_level);

CREATE OR REPLACE MACRO _bq_blb_summarize_quantile_by_row(source, q, options) AS TABLE
    WITH _bq_blb_counts AS (FROM _bq_blb_count_rows(source)),
    _bq_blb_targets AS MATERIALIZED (FROM _bq_blb_locate_targets('_bq_blb_counts', q, options['level']))
    FROM _bq_blb_select_targets(source, '_bq_blb_targets');

-- The estimate comes first, since the positions of the bounds depend on how the clusters lie around it.
CREATE OR REPLACE MACRO _bq_blb_summarize_quantile_by_cluster(source, q, options) AS TABLE
    WITH _bq_blb_counts AS MATERIALIZED (SELECT *, [(n - 1) * q::DOUBLE] AS positions FROM _bq_blb_count_rows(source)),
    _bq_blb_estimates AS (
        SELECT _bq_key, _bq_summary['estimate'] AS estimate FROM _bq_blb_select_targets(source, '_bq_blb_counts')
    ),
    _bq_blb_sides AS MATERIALIZED (
        SELECT _bq_row._bq_key, count(*) AS size, sum(sign(_bq_x - estimate))::DOUBLE AS side,
            count(*) FILTER (_bq_x != estimate) AS untied
        FROM query_table(source) AS _bq_row
        JOIN _bq_hint_low_cardinality('_bq_blb_estimates') AS _bq_estimate ON _bq_row._bq_key IS NOT DISTINCT
            FROM _bq_estimate._bq_key
        WHERE _bq_x IS NOT NULL GROUP BY _bq_row._bq_key, _bq_hash(_bq_cluster)
    ),
    _bq_blb_clustering AS (
        SELECT _bq_key, _bq_blb_measure_clustering(any_value(totals), sum(square), sum(square * square)) AS clustering
        FROM (
            SELECT _bq_side._bq_key, totals, pow(_bq_blb_compute_side_influence(size, side, totals), 2) AS square
            FROM _bq_blb_sides AS _bq_side JOIN (
                SELECT _bq_key, {
                    'n': sum(size)::DOUBLE, 'cluster_count': count(*), 'side': sum(side), 'untied': sum(untied)::DOUBLE
                } AS totals
                FROM _bq_blb_sides GROUP BY _bq_key
            ) AS _bq_totals ON _bq_side._bq_key IS NOT DISTINCT FROM _bq_totals._bq_key
        )
        GROUP BY _bq_key
    ),
    _bq_blb_targets AS MATERIALIZED (
        SELECT _bq_count._bq_key, n, is_finite,
            CASE WHEN n > 0 THEN _bq_compute_quantile_positions(n, q::DOUBLE, options['level'],
                clustering) END AS positions
        FROM _bq_blb_counts AS _bq_count
        LEFT JOIN _bq_blb_clustering ON _bq_count._bq_key IS NOT DISTINCT FROM _bq_blb_clustering._bq_key
    )
    FROM _bq_blb_select_targets(source, '_bq_blb_targets');
