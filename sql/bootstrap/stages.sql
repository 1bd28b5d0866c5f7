-- The stages through which Spark runs blb_mean and blb_summary. A parameter has the name of the public one.

-- The state of blb_mean, as a BLOB.
CREATE OR REPLACE MACRO _bq_blb_reduce_mean(x, level, seed, cluster, subsets, subset_size, resamples) AS
    _py_bootstrap_smooth_state(
        _bq_blb_check_number('blb_mean', 'x', x), 0e0, _bq_blb_hash_cluster(cluster),
        _bq_blb_pack_options('mean', cluster,
            _bq_blb_check_options('blb_mean', level, seed, subsets, subset_size, resamples))
    );

CREATE OR REPLACE MACRO _bq_blb_merge_states(state) AS _py_bootstrap_smooth_merge(state);

-- A state for each group: that of the native aggregate of smooth statistics, or of quantiles.
CREATE OR REPLACE MACRO _bq_blb_reduce_states(
    source, value, stat, q, other, group_by, key, level, seed, cluster, subsets, subset_size, resamples, fixed_count
) AS TABLE
    SELECT _bq_key, CASE WHEN _bq_blb_is_quantile(stat)
        THEN _py_bootstrap_quantile_state(
            _bq_x, _bq_blb_hash_cluster(_bq_cluster), _bq_blb_pack_quantile_options(
                coalesce(q, 0.5)::DOUBLE, cluster,
                _bq_blb_check_options('blb_summary', level, seed, subsets, subset_size, resamples)
            )
        )
        ELSE _py_bootstrap_smooth_state(
            _bq_x, _bq_y, CASE WHEN cluster IS NULL THEN 0::UBIGINT ELSE _bq_blb_hash_cluster(_bq_cluster) END,
            _bq_blb_pack_options(
                _bq_blb_check_stat(stat, q, other, fixed_count), cluster,
                _bq_blb_check_options('blb_summary', level, seed, subsets, subset_size, resamples)
            )
        )
    END AS _bq_state
    FROM query(_bq_blb_rows_sql(source, value, stat, other, cluster, group_by, key)) GROUP BY _bq_key;

CREATE OR REPLACE MACRO _bq_blb_merge_quantile_states(state) AS _py_bootstrap_quantile_merge(state);

-- blb_summary's result, from the states of _bq_blb_reduce_states.
-- Uses: _bq_blb_merge_states, _bq_blb_merge_quantile_states
CREATE OR REPLACE MACRO _bq_blb_finish_states(states, stat, group_by, level) AS TABLE
    WITH _bq_blb_summaries AS (
        FROM query(
            'SELECT _bq_key, _bq_blb_merge_' || CASE WHEN _bq_blb_is_quantile(stat) THEN 'quantile_' ELSE '' END
            || 'states(_bq_state) AS _bq_summary FROM query_table(' || _bq_literal(states) || ') GROUP BY _bq_key'
        )
    )
    FROM _bq_blb_finish_summaries('_bq_blb_summaries', stat, group_by, level);

-- An unclustered quantile takes three passes. The first counts each group's rows.
CREATE OR REPLACE MACRO _bq_blb_reduce_counts(source, value, group_by) AS TABLE
    WITH _bq_blb_rows AS (FROM query(_bq_blb_rows_sql(source, value, 'quantile', NULL, NULL, group_by)))
    FROM _bq_blb_count_rows('_bq_blb_rows');

-- The second samples values, from which the quantile and its bounds are bracketed.
CREATE OR REPLACE MACRO _bq_blb_reduce_samples(source, targets, value, group_by) AS TABLE
    WITH _bq_blb_rows AS (FROM query(_bq_blb_rows_sql(source, value, 'quantile', NULL, NULL, group_by)))
    FROM _bq_blb_sample_values('_bq_blb_rows', targets);

-- The third counts the values relative to those brackets.
CREATE OR REPLACE MACRO _bq_blb_reduce_values(source, brackets, value, group_by) AS TABLE
    WITH _bq_blb_rows AS (FROM query(_bq_blb_rows_sql(source, value, 'quantile', NULL, NULL, group_by)))
    FROM _bq_blb_count_values('_bq_blb_rows', brackets);

-- blb_summary's result, from the third pass.
CREATE OR REPLACE MACRO _bq_blb_finish_values(targets, value_counts, group_by, level) AS TABLE
    WITH _bq_blb_summaries AS (FROM _bq_blb_select_counted(targets, value_counts))
    FROM _bq_blb_finish_summaries('_bq_blb_summaries', 'quantile', group_by, level);
