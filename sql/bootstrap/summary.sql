-- The bootstrap statistics in bounded memory. summary_smooth.sql and summary_quantile.sql have the passes.

CREATE OR REPLACE MACRO _bq_blb_is_quantile(stat) AS stat IN ('median', 'quantile');

-- The stat that influence.sql takes, or an error unless the arguments fit together.
CREATE OR REPLACE MACRO _bq_blb_check_stat(stat, q, other, fixed_count) AS
    CASE
        WHEN regexp_full_match(stat, '(?i)[pq]\d\d?(\.\d+)?')
        THEN error(
            'blb_summary: there is no stat ' || _bq_literal(stat) || '. Pass stat := ''quantile'', q := '
            || round(stat[2:]::DOUBLE / 100, 9) || '.'
        )
        WHEN (q IS NOT NULL) != ('quantile' = _bq_check_choice(
            'blb_summary', 'stat', stat, ['mean', 'sum', 'sd', 'median', 'quantile', 'ratio', 'corr', 'diff']
        ))
        THEN error(
            'blb_summary: q goes with stat := ''quantile'', and only with that; got ' || _bq_literal(stat) || ' and '
            || coalesce('q := ' || q || '. Change one of them.', 'no q. Pass one, such as q := 0.9.')
        )
        WHEN _bq_blb_is_pair(stat) != (other IS NOT NULL)
        THEN error(
            'blb_summary: other names the second column of ratio, corr and diff, and only of those; got '
            || _bq_literal(stat) || ' and '
            || coalesce('other := ' || _bq_literal(other) || '. Change one of them.', 'no other. Pass one.')
        )
        WHEN stat = 'sum' THEN _bq_blb_get_sum_stat(fixed_count)
        WHEN fixed_count THEN error(
            'blb_summary: fixed_count goes only with stat := ''sum''; got ' || _bq_literal(stat) || '.'
        )
        ELSE stat
    END;

-- SQL for a list of texts as arguments.
CREATE OR REPLACE MACRO _bq_build_argument_list(texts) AS
    _bq_comma_list(list_transform(texts, lambda _argument: coalesce(_bq_literal(_argument), 'NULL')));

-- SQL for a constant of any type.
CREATE OR REPLACE MACRO _bq_blb_constant_sql(value) AS _bq_literal(value::VARCHAR) || '::' || typeof(value);

-- SQL that selects _bq_key, _bq_cluster, _bq_x and _bq_y. An incomplete row keeps its group in the result, but its
-- _bq_x and _bq_y are NULL. _bq_y is 0 for a statistic of one column.
CREATE OR REPLACE MACRO _bq_blb_rows_sql(source, value, stat, other, cluster, group_by, key := NULL) AS
    'SELECT _bq_key, _bq_cluster, CASE WHEN true'
    || CASE WHEN other IS NULL THEN '' ELSE ' AND _bq_other IS NOT NULL' END
    || CASE WHEN cluster IS NULL THEN '' ELSE ' AND _bq_cluster IS NOT NULL' END
    || ' THEN _bq_blb_check_number(''blb_summary'', ''value'', _bq_value) END AS _bq_x, '
    || CASE
        WHEN other IS NULL THEN '0e0'
        WHEN stat = 'diff' THEN 'CASE WHEN _bq_x IS NOT NULL THEN _bq_blb_check_treated(''blb_summary'', _bq_other) END'
        ELSE 'CASE WHEN _bq_x IS NOT NULL THEN _bq_blb_check_number(''blb_summary'', ''other'', _bq_other) END'
    END
    || ' AS _bq_y FROM (' || _bq_rows_sql('blb_summary', source, group_by, MAP {
        'value': _bq_check_column_name('blb_summary', 'value', value), 'other': other, 'id': key, 'cluster': cluster
    }) || ')';

-- The result of blb_summary, from a CTE of _bq_key and _bq_summary.
-- Uses: _bq_blb_finish_mean, _bq_blb_finish_sum, _bq_blb_finish_sd, _bq_blb_finish_ratio, _bq_blb_finish_corr,
--   _bq_blb_finish_diff
CREATE OR REPLACE MACRO _bq_blb_finish_summaries(summaries, stat, group_by, level) AS TABLE
    WITH _bq_blb_result AS (
        SELECT _bq_key, unnest(_bq_result) FROM query(
            'SELECT _bq_key, ' || CASE WHEN _bq_blb_is_quantile(stat) THEN '_bq_blb_finish_quantile(_bq_summary)'
                ELSE '_bq_blb_finish_' || stat || '(_bq_summary, ' || _bq_blb_constant_sql(level::DOUBLE) || ')'
            END || ' AS _bq_result FROM ' || summaries
        )
    )
    FROM _bq_per_group('blb_summary', '_bq_blb_result', group_by);

-- A statistic of each group with its bootstrap interval, for tables, views and files larger than memory.
-- stat is mean, sum, sd, median, quantile (with q), ratio, corr or diff; the last three take their second column
-- as other. cluster names the column that keeps related rows together. key has no effect. The remaining options are
-- those of blb_mean and blb_sum. It resamples with Python, and is a closed form without. The source may be read
-- several times.
-- Returns: per group, estimate (exact, from all rows), std_error, lower, upper, n (rows used), note.
-- Example: FROM blb_summary('flights', 'arr_delay', group_by := ['origin'], cluster := 'tailnum') ORDER BY origin
-- Uses: _bq_blb_summarize_by_row, _bq_blb_summarize_by_cluster, _bq_blb_summarize_quantile_by_row,
--   _bq_blb_summarize_quantile_by_cluster
-- Stages:
--   reduce states = _bq_blb_reduce_states IF stat NOT IN ('median', 'quantile') OR cluster IS NOT NULL
--   finish _bq_blb_finish_states IF stat NOT IN ('median', 'quantile') OR cluster IS NOT NULL
--   reduce counts = _bq_blb_reduce_counts IF stat IN ('median', 'quantile') AND cluster IS NULL
--   merge targets = _bq_blb_locate_targets IF stat IN ('median', 'quantile') AND cluster IS NULL
--   reduce samples = _bq_blb_reduce_samples IF stat IN ('median', 'quantile') AND cluster IS NULL
--   merge brackets = _bq_blb_find_brackets IF stat IN ('median', 'quantile') AND cluster IS NULL
--   reduce value_counts = _bq_blb_reduce_values IF stat IN ('median', 'quantile') AND cluster IS NULL
--   finish _bq_blb_finish_values
CREATE OR REPLACE MACRO blb_summary(
    source, value, stat := 'mean', q := NULL, other := NULL, group_by := [], key := NULL, level := 0.95, seed := 0,
    cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL, fixed_count := false
) AS TABLE
    WITH _bq_blb_summaries AS (
        FROM query(
            -- In text, because a reopened file has lost a stored macro's NOT MATERIALIZED.
            'WITH _bq_blb_rows AS NOT MATERIALIZED ('
                || _bq_blb_rows_sql(source, value, stat, other, cluster, group_by, key)
            || ') FROM _bq_blb_summarize_' || CASE WHEN _bq_blb_is_quantile(stat) THEN 'quantile_' ELSE '' END
            || CASE WHEN cluster IS NULL THEN 'by_row' ELSE 'by_cluster' END || '(''_bq_blb_rows'', '
            || CASE WHEN _bq_blb_is_quantile(_bq_blb_check_stat(stat, q, other, fixed_count))
                THEN _bq_blb_constant_sql(_bq_blb_check_q('blb_summary', coalesce(q, 0.5)))
                ELSE _bq_literal(_bq_blb_check_stat(stat, q, other, fixed_count))
            END
            || ', ' || _bq_blb_constant_sql(
                _bq_blb_check_options('blb_summary', level, seed, subsets, subset_size, resamples)
            ) || ')'
        )
    )
    FROM _bq_blb_finish_summaries('_bq_blb_summaries', stat, group_by, level);
