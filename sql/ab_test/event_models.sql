-- The models of events: 'rate' (Beta), 'count' (Gamma) and 'revenue' (conversion times the mean order).

-- The default prior: it moves a count up towards its expectation under the pooled rate, by at most 1 - count / 50.
CREATE OR REPLACE MACRO _bq_ab_add_pseudocount(count, expected) AS
    least(greatest(expected, count), count + greatest(1e0 - count / 50e0, 0e0));

-- Takes the name of _bq_ab_pool_arms's result. Adds _bq_dispersion, then _bq_alpha and _bq_beta (a Beta's shapes, or a
-- Gamma's shape and rate), and for revenue _bq_mean_order, _bq_conversion_shape and _bq_order_shape.
CREATE OR REPLACE MACRO _bq_ab_fit_events(arms) AS TABLE
    WITH _bq_ab_rates AS (
        SELECT *, greatest(1e0 + _bq_max_correlation * _bq_cluster_size, _bq_own_dispersion) AS _bq_max_dispersion,
            CASE
                WHEN _bq_estimator = 'count'
                    THEN coalesce(nullif(_bq_pooled_events, 0e0), 1e0) / nullif(_bq_pooled_t, 0e0)
                WHEN _bq_pooled_events IN (0e0, _bq_pooled_t) THEN (_bq_pooled_events + 1e0) / (_bq_pooled_t + 2e0)
                ELSE _bq_pooled_events / _bq_pooled_t
            END AS _bq_pooled_rate,
            -- An arm with few rows or few effective events adopts the largest correlation of any arm.
            least(
                _bq_t / _bq_max_dispersion
                    * least(_bq_pooled_rate, CASE _bq_estimator WHEN 'rate' THEN 1e0 - _bq_pooled_rate END),
                1e0 / _bq_concentration - 1e0
            ) AS _bq_evidence,
            _bq_own_dispersion + coalesce(
                (_bq_max_dispersion - _bq_own_dispersion) / (1e0 + (_bq_evidence / 10e0) ^ 2e0), 0e0
            ) AS _bq_dispersion,
            greatest(_bq_rows * (_bq_cov_yy + _bq_observed ^ 2e0) / _bq_own_mean_order ^ 2e0 - _bq_orders, 0e0)
                AS _bq_order_squares
        FROM query_table(arms)
    ),
    -- The default prior scales the counts up to at least one event, so that an arm with too little data to expect one
    -- has the pooled rate and an exponential posterior.
    _bq_ab_counts AS (
        SELECT *, _bq_events / _bq_dispersion AS _bq_k, (_bq_t - _bq_events) / _bq_dispersion AS _bq_non_events,
            greatest(_bq_t / _bq_dispersion, 1e-100) AS _bq_n,
            _bq_ab_add_pseudocount(_bq_k, _bq_n * _bq_pooled_rate) AS _bq_default_a,
            CASE WHEN _bq_estimator = 'count' THEN _bq_n
                ELSE _bq_ab_add_pseudocount(_bq_non_events, _bq_n * (1e0 - _bq_pooled_rate))
            END AS _bq_default_b,
            least(1e0, _bq_default_a, CASE WHEN _bq_estimator <> 'count' THEN _bq_default_b END) AS _bq_data_weight
        FROM _bq_ab_rates
    )
    SELECT *,
        CASE WHEN _bq_has_prior THEN _bq_prior_a + _bq_k ELSE _bq_default_a / _bq_data_weight END AS _bq_alpha,
        CASE
            WHEN NOT _bq_has_prior THEN _bq_default_b / _bq_data_weight
            WHEN _bq_estimator = 'count' THEN _bq_prior_b + _bq_t / _bq_dispersion
            ELSE _bq_prior_b + _bq_non_events
        END AS _bq_beta,
        coalesce(_bq_own_mean_order, CASE WHEN _bq_pooled_y > 1e-100 THEN _bq_pooled_y / _bq_pooled_events END)
            AS _bq_mean_order,
        -- Conversion is a Gamma of the Beta's mean and variance. One large order can inflate a small arm's mean, so
        -- that arm's observed variance moves to this Gamma, whose lower tail is heavier than the mean order's.
        1e0 / (
            _bq_beta / _bq_alpha / (_bq_alpha + _bq_beta + 1e0)
            + (1e0 - _bq_relative_size) * _bq_order_squares / greatest(_bq_orders, 1e0) ^ 2e0
        ) AS _bq_conversion_shape,
        -- The mean order is an inverse Gamma. Its variance counts one unseen order, as many times the mean as any order
        -- is in its own arm. With few orders, an arm that lacks the large ones has a low mean too, so that multiple
        -- moves towards 1.5 * the largest order / this arm's mean, limited to 3 times for arms that differ in price.
        2e0 + greatest(_bq_orders, 1e0) ^ 2e0 / (_bq_relative_size * _bq_order_squares + (
            _bq_max_order_ratio + (60e0 / greatest(_bq_pooled_events, 60e0)) ^ 2e0 * (1.5e0 * least(
                3e0 * _bq_max_order_ratio, greatest(_bq_max_order_ratio, _bq_max_order / _bq_own_mean_order)
            ) - _bq_max_order_ratio)
        ) ^ 2e0) AS _bq_order_shape
    FROM _bq_ab_counts;
