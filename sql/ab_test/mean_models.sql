-- The models whose posterior is Student's t: means, ratios, adjusted outcomes and quantiles.

-- Takes the name of _bq_ab_pool_arms's result. Adds _bq_normal, the sample of influence values pooled with the prior,
-- and _bq_skew_factor, which widens its posterior.
CREATE OR REPLACE MACRO _bq_ab_fit_means(arms) AS TABLE
    WITH _bq_ab_slopes AS (
        SELECT *, _bq_t / _bq_rows AS _bq_mean_t,
            -- The CUPED coefficient: the slope of the pooled ratio's influence values on z, over all the rows.
            coalesce(
                sum(
                    _bq_rows * (_bq_cov_yz - _bq_pooled_ratio * _bq_cov_tz)
                    + (_bq_y - _bq_pooled_ratio * _bq_t) * _bq_z_shift
                ) OVER _bq_comparison
                / nullif(sum(_bq_rows * (_bq_cov_zz + _bq_z_shift ^ 2e0)) OVER _bq_comparison, 0e0)
                * _bq_pooled_rows / nullif(_bq_pooled_t, 0e0),
                0e0
            ) AS _bq_slope,
            -- The pooled mean of z is an estimate. Its error is common to the arms, so it cancels in their comparisons.
            _bq_slope ^ 2e0 * sum(_bq_rows * (_bq_cov_zz + _bq_z_shift ^ 2e0)) OVER _bq_comparison
                / _bq_pooled_rows ^ 2e0 AS _bq_common_variance,
            -- An arm takes its tail from the other large arms, and only as far as each of them shows it.
            min(CASE WHEN _bq_relative_size >= 0.25e0 THEN _bq_own_skew END) OVER _bq_others AS _bq_other_skew,
            min(CASE WHEN _bq_relative_size >= 0.25e0 THEN _bq_residual_variance END) OVER _bq_others
                AS _bq_other_variance
        FROM query_table(arms)
        WINDOW _bq_comparison AS (PARTITION BY _bq_key, _bq_metric_index, _bq_comparison_id),
            _bq_others AS (
                PARTITION BY _bq_key, _bq_metric_index, _bq_comparison_id
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW
            )
    )
    SELECT *,
        _bq_observed - _bq_slope * coalesce(_bq_z_shift, 0e0) AS _bq_adjusted_mean,
        _bq_rows * greatest(
            _bq_residual_variance / _bq_mean_t ^ 2e0 + _bq_slope ^ 2e0 * _bq_cov_zz
            - 2e0 * _bq_slope * (_bq_cov_yz - _bq_observed * _bq_cov_tz) / _bq_mean_t, 0e0
        ) AS _bq_adjusted_squares,
        _bq_update_normal(_bq_rows, _bq_adjusted_mean, _bq_adjusted_squares, _bq_normal_prior) AS _bq_normal,
        -- A small arm tends to lack the large values that carry the variance. So its variance moves up towards that of
        -- the larger arms, the more so the further it is from Cochran's 25 rows a unit of squared skewness.
        greatest(
            _bq_compute_skew_factor(_bq_rows, greatest(_bq_own_skew, _bq_other_skew * _bq_relative_size)),
            CASE WHEN _bq_other_skew > 0e0 THEN sqrt(
                1e0 + greatest(_bq_other_variance / nullif(_bq_residual_variance, 0e0) - 1e0, 0e0)
                    * (1e0 - _bq_relative_size) / (1e0 + (_bq_rows / (25e0 * _bq_other_skew)) ^ 2e0)
            ) END
        ) AS _bq_skew_factor
    FROM _bq_ab_slopes;

-- The standard error of a result of _bq_ab_bound_quantile, or NULL if it lacks a bound: the 95% interval's width over
-- 2 * 1.96. Where ties put the estimate at a bound, the width is a step between values, or 0, and stands for a
-- half-width. The outer interval then keeps a step within its reach under 3 standard errors, which decides nothing.
CREATE OR REPLACE MACRO _bq_ab_compute_quantile_scale(quantile) AS
    CASE
        WHEN quantile['upper'] - quantile['lower'] IS NULL THEN NULL
        WHEN quantile['estimate'] NOT IN (quantile['lower'], quantile['upper'])
            THEN (quantile['upper'] - quantile['lower']) / 3.92e0
        WHEN quantile['outer_width'] IS NOT NULL
            THEN greatest((quantile['upper'] - quantile['lower']) / 1.96e0, quantile['outer_width'] / 2.9e0)
    END;

-- The posterior of the quantile q of row_count values. df is the number of rows within the 95% interval.
CREATE OR REPLACE MACRO _bq_ab_build_quantile_distribution(quantile, row_count, q) AS
    _bq_ab_build_student_t(
        greatest(4e0 * sqrt(row_count * q * (1e0 - q)), 3e0), quantile['estimate'],
        greatest(_bq_ab_compute_quantile_scale(quantile), 1e-9 * abs(quantile['estimate']), 1e-50)
    );
