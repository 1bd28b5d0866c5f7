-- The stages by which Spark runs ab_test and ab_scorecard: the macros of reduce.sql on each chunk of rows, and the
-- merges of their results.

-- Whether any metric has a cap or is a quantile.
CREATE OR REPLACE MACRO _bq_ab_needs_outcomes(metrics) AS
    list_bool_or(list_transform(metrics, lambda _metric: _metric['cap'] IS NOT NULL OR _metric['model'] = 'quantile'));

-- A cap or a quantile needs the outcomes themselves: the distinct rows of those metrics, with their counts.
CREATE OR REPLACE MACRO _bq_ab_reduce_outcomes(source, arm, metrics, group_by) AS TABLE
    WITH _bq_ab_chunk AS (FROM query(_bq_ab_build_rows_sql('ab_test', source, arm, metrics, group_by)))
    FROM query(
        'SELECT ' || _bq_comma_list(['_bq_key', '_bq_arm'] || list_transform(
            metrics, lambda _metric, _index: CASE WHEN _bq_ab_needs_outcomes([_metric]) THEN '_bq_y_' || _index END
        )) || ', count(*) AS _bq_count FROM _bq_ab_chunk GROUP BY ALL'
    );

CREATE OR REPLACE MACRO _bq_ab_merge_caps(outcomes, metrics) AS TABLE
    WITH _bq_ab_repeated AS (SELECT *, unnest(range(_bq_count)) FROM query_table(outcomes))
    FROM _bq_ab_find_caps('ab_test', '_bq_ab_repeated', metrics);

CREATE OR REPLACE MACRO _bq_ab_merge_quantiles(outcomes, metrics) AS TABLE
    WITH _bq_ab_repeated AS (SELECT *, unnest(range(_bq_count)) FROM query_table(outcomes))
    FROM _bq_ab_find_quantiles('ab_test', '_bq_ab_repeated', metrics);

CREATE OR REPLACE MACRO _bq_ab_reduce_moments(source, caps, arm, metrics, group_by) AS TABLE
    WITH _bq_ab_chunk AS (FROM query(_bq_ab_build_rows_sql('ab_test', source, arm, metrics, group_by)))
    FROM _bq_ab_compute_moments('ab_test', '_bq_ab_chunk', caps, metrics, group_by);

CREATE OR REPLACE MACRO _bq_ab_merge_moments(partial_moments) AS TABLE
    SELECT _bq_key, _bq_arm, _bq_metric_index, sum(_bq_row_count)::BIGINT AS _bq_row_count,
        sum(_bq_missing_count)::BIGINT AS _bq_missing_count, bool_and(_bq_is_valid) AS _bq_is_valid,
        sum(_bq_sum_y) AS _bq_sum_y, sum(_bq_sum_t) AS _bq_sum_t, sum(_bq_sum_z) AS _bq_sum_z,
        _bq_pool_covariance(_bq_n, _bq_y, _bq_y, _bq_cov_yy) AS _bq_cov_yy,
        _bq_pool_covariance(_bq_n, _bq_y, _bq_t, _bq_cov_yt) AS _bq_cov_yt,
        _bq_pool_covariance(_bq_n, _bq_t, _bq_t, _bq_cov_tt) AS _bq_cov_tt,
        _bq_pool_covariance(_bq_n, _bq_y, _bq_z, _bq_cov_yz) AS _bq_cov_yz,
        _bq_pool_covariance(_bq_n, _bq_t, _bq_z, _bq_cov_tz) AS _bq_cov_tz,
        _bq_pool_covariance(_bq_n, _bq_z, _bq_z, _bq_cov_zz) AS _bq_cov_zz,
        _bq_pool_covariance(_bq_n, _bq_y, _bq_cov_yy + _bq_y ^ 2e0, _bq_cov_y_y2) AS _bq_cov_y_y2,
        sum(_bq_order_count) AS _bq_order_count, max(_bq_max_y) AS _bq_max_y
    FROM (
        SELECT *, _bq_row_count AS _bq_n, _bq_sum_y / _bq_n AS _bq_y, _bq_sum_t / _bq_n AS _bq_t,
            _bq_sum_z / _bq_n AS _bq_z
        FROM query_table(partial_moments)
    )
    GROUP BY _bq_key, _bq_arm, _bq_metric_index;

CREATE OR REPLACE MACRO _bq_ab_finish_scorecard(moments, quantiles, metrics, control, allocation, group_by) AS TABLE
    FROM _bq_ab_finish(moments, quantiles, metrics, control, allocation, group_by, 'ab_scorecard');
