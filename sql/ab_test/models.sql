-- The models of ab_test: from an arm's moments to its posterior distribution, in the form that cdf_tables.sql defines.

CREATE OR REPLACE MACRO _bq_ab_build_beta(alpha, beta) AS {'a': alpha, 'b': beta, 'location': 0e0, 'scale': 1e0};

-- A Gamma variable is the limit of a Beta variable's odds as the second shape grows.
CREATE OR REPLACE MACRO _bq_ab_build_gamma(shape, rate) AS
    {'a': shape, 'b': _bq_infinite_shape(), 'location': ln(_bq_infinite_shape()) - ln(rate), 'scale': 1e0};

-- estimate * (Gamma(a) / a) / (Gamma(b) / b), a scaled beta prime distribution.
CREATE OR REPLACE MACRO _bq_ab_build_beta_prime(estimate, a, b) AS
    {'a': a, 'b': b, 'location': ln(estimate * b / a), 'scale': 1e0};

CREATE OR REPLACE MACRO _bq_ab_build_student_t(df, location, scale) AS
    {'a': df, 'b': df, 'location': location, 'scale': scale};

-- Takes the name of a relation of arms, with their moments, their metric's options and _bq_comparison_id. Adds each
-- arm's own statistics, and those that the arms of a comparison share. An invalid arm counts as having no rows.
CREATE OR REPLACE MACRO _bq_ab_pool_arms(arms) AS TABLE
    WITH _bq_ab_valid AS (
        SELECT *, CASE WHEN _bq_is_valid THEN _bq_row_count ELSE 0e0 END AS _bq_rows,
            CASE WHEN _bq_is_valid THEN _bq_sum_y ELSE 0e0 END AS _bq_y,
            CASE WHEN _bq_is_valid THEN _bq_sum_t ELSE 0e0 END AS _bq_t,
            CASE WHEN _bq_is_valid THEN _bq_sum_z END AS _bq_z,
            CASE WHEN _bq_is_valid THEN _bq_order_count ELSE 0e0 END AS _bq_orders,
            _bq_y / nullif(_bq_t, 0e0) AS _bq_observed,
            _bq_rows * _bq_cov_tt / nullif(_bq_t, 0e0) ^ 2e0 + 1e0 / nullif(_bq_rows, 0e0) AS _bq_concentration
        FROM query_table(arms)
    ),
    _bq_ab_own AS (
        -- The variance of y - observed * t, which is mean(t)^2 times that of a ratio's influence values.
        SELECT *, greatest(_bq_cov_yy - _bq_observed * (2e0 * _bq_cov_yt - _bq_observed * _bq_cov_tt), 0e0)
                AS _bq_residual_variance,
            CASE WHEN _bq_estimator IN ('rate', 'count') AND _bq_independent_trials IS NOT TRUE
                THEN _bq_estimate_dispersion(
                    _bq_rows * _bq_residual_variance,
                    _bq_y * CASE _bq_estimator WHEN 'rate' THEN 1e0 - _bq_observed ELSE 1e0 END,
                    _bq_concentration,
                    -- Totals of independent units are seldom overdispersed, and the trials of one unit usually are.
                    CASE WHEN _bq_independent_trials IS NULL AND _bq_ab_score_totals(_bq_rows, _bq_t, _bq_cov_tt) > 5e0
                        THEN 2e0 ELSE 1e0
                    END
                )
                ELSE 1e0
            END AS _bq_own_dispersion,
            -- Correlation within rows multiplies the variance by 1 + correlation * this.
            greatest(_bq_concentration * _bq_t - (_bq_estimator = 'rate')::DOUBLE, 0e0) AS _bq_cluster_size,
            _bq_estimate_squared_skewness(_bq_rows, _bq_y / nullif(_bq_rows, 0e0), _bq_cov_yy, _bq_cov_y_y2)
                AS _bq_own_skew,
            CASE WHEN _bq_y > 1e-100 THEN _bq_y / nullif(_bq_orders, 0e0) END AS _bq_own_mean_order,
            CASE _bq_estimator WHEN 'revenue' THEN _bq_orders ELSE _bq_y END AS _bq_events
        FROM _bq_ab_valid
    )
    SELECT *,
        sum(_bq_events) OVER _bq_comparison AS _bq_pooled_events,
        sum(_bq_y) OVER _bq_comparison AS _bq_pooled_y,
        sum(_bq_t) OVER _bq_comparison AS _bq_pooled_t,
        sum(_bq_rows) OVER _bq_comparison AS _bq_pooled_rows,
        _bq_pooled_y / nullif(_bq_pooled_t, 0e0) AS _bq_pooled_ratio,
        _bq_z / _bq_rows - sum(_bq_z) OVER _bq_comparison / _bq_pooled_rows AS _bq_z_shift,
        _bq_rows / nullif(max(_bq_rows) OVER _bq_comparison, 0e0) AS _bq_relative_size,
        max((_bq_own_dispersion - 1e0) / nullif(_bq_cluster_size, 0e0)) OVER _bq_comparison AS _bq_max_correlation,
        max(CASE WHEN _bq_is_valid THEN _bq_max_y END) OVER _bq_comparison AS _bq_max_order,
        max(_bq_max_y / _bq_own_mean_order) OVER _bq_comparison AS _bq_max_order_ratio
    FROM _bq_ab_own
    WINDOW _bq_comparison AS (PARTITION BY _bq_key, _bq_metric_index, _bq_comparison_id);

CREATE OR REPLACE MACRO _bq_ab_describe_invalid_rows(model) AS
    CASE model
        WHEN 'rate' THEN 'model ''rate'' needs booleans, or integer successes between 0 and trials: for amounts pass '
            || 'model := ''revenue'' or ''mean'', and for events model := ''count'''
        WHEN 'count' THEN 'counts must be non-negative integers, and need trials above 0'
        WHEN 'revenue' THEN 'revenue must be finite and not negative: net of refunds, use model := ''mean'''
        ELSE 'values must be finite and below 1e100 in magnitude, and per must not be negative'
    END;

-- Takes the name of a relation like _bq_ab_pool_arms's input. Adds _bq_distribution, _bq_estimate, _bq_posterior_mean
-- and _bq_sd, which are NULL for an arm that has no posterior; the estimate's _bq_variance and _bq_df; and _bq_note.
CREATE OR REPLACE MACRO _bq_ab_fit_posteriors(arms) AS TABLE
    WITH _bq_ab_pooled AS (FROM _bq_ab_pool_arms(arms)),
    _bq_ab_means AS (FROM _bq_ab_fit_means('_bq_ab_pooled')),
    _bq_ab_fitted AS (
        SELECT *,
            CASE WHEN _bq_problem IS NULL THEN CASE _bq_estimator
                WHEN 'rate' THEN _bq_alpha / (_bq_alpha + _bq_beta)
                WHEN 'count' THEN _bq_alpha / _bq_beta
                WHEN 'revenue' THEN _bq_alpha / (_bq_alpha + _bq_beta) * _bq_mean_order
                WHEN 'mean' THEN _bq_normal['mean']
                ELSE _bq_quantile['estimate']
            END END AS _bq_estimate,
            CASE WHEN _bq_problem IS NULL THEN CASE _bq_estimator
                WHEN 'rate' THEN _bq_ab_build_beta(_bq_alpha, _bq_beta)
                WHEN 'count' THEN _bq_ab_build_gamma(_bq_alpha, _bq_beta)
                WHEN 'revenue' THEN _bq_ab_build_beta_prime(_bq_estimate, _bq_conversion_shape, _bq_order_shape)
                WHEN 'mean' THEN _bq_ab_build_student_t(
                    _bq_normal['n'] - 1e0, _bq_normal['mean'],
                    _bq_skew_factor * sqrt(_bq_normal['sum_squares'] / (_bq_normal['n'] - 1e0) / _bq_normal['n'])
                )
                ELSE _bq_ab_build_quantile_distribution(_bq_quantile, _bq_rows, _bq_q)
            END END AS _bq_distribution
        FROM (
            SELECT *, CASE
                WHEN NOT _bq_is_valid THEN _bq_ab_describe_invalid_rows(_bq_model)
                WHEN _bq_estimator = 'count' AND CASE WHEN _bq_has_prior THEN _bq_beta ELSE _bq_pooled_t END = 0e0
                    THEN 'no data, and the prior is flat'
                WHEN _bq_estimator = 'revenue' AND _bq_mean_order IS NULL THEN 'no revenue in any arm'
                WHEN _bq_estimator = 'mean' AND _bq_rows > 0e0 AND _bq_t = 0e0 THEN 'the denominator sums to 0'
                WHEN _bq_estimator = 'mean' AND _bq_slope <> 0e0 AND _bq_residual_variance <= 1e-30 * _bq_observed ^ 2e0
                    AND _bq_rows > 1e0 THEN 'all outcomes are equal, which gives no estimate of the variance'
                WHEN _bq_estimator = 'mean' THEN _bq_describe_normal_problem(_bq_normal)
                WHEN _bq_estimator = 'quantile' AND _bq_ab_compute_quantile_scale(_bq_quantile) IS NULL
                    THEN 'too few rows to bound this quantile'
            END AS _bq_problem
            FROM _bq_ab_fit_events('_bq_ab_means')
        )
    )
    SELECT *,
        CASE
            WHEN _bq_estimator = 'revenue' THEN _bq_estimate * _bq_order_shape / (_bq_order_shape - 1e0)
            WHEN _bq_estimator <> 'mean' OR _bq_distribution['a'] >= 2e0 THEN _bq_estimate
        END AS _bq_posterior_mean,
        CASE _bq_link
            WHEN 'logit' THEN _bq_estimate * (1e0 - _bq_estimate) / (_bq_alpha + _bq_beta)
            WHEN 'log' THEN _bq_estimate ^ 2e0 * (1e0 / _bq_distribution['a'] + 1e0 / _bq_distribution['b'])
            ELSE _bq_distribution['scale'] ^ 2e0
        END AS _bq_variance,
        sqrt(_bq_variance * CASE _bq_estimator
            WHEN 'rate' THEN 1e0 - 1e0 / (_bq_alpha + _bq_beta + 1e0)
            WHEN 'count' THEN 1e0
            WHEN 'revenue' THEN (1e0 - 1e0 / (_bq_distribution['a'] + _bq_order_shape))
                * _bq_order_shape ^ 3e0 / (_bq_order_shape - 1e0) ^ 2e0 / (_bq_order_shape - 2e0)
            ELSE _bq_distribution['a'] / nullif(greatest(_bq_distribution['a'] - 2e0, 0e0), 0e0)
        END) AS _bq_sd,
        CASE
            WHEN _bq_link = 'identity' THEN _bq_distribution['a']
            WHEN _bq_dispersion > 1e0 THEN greatest(1e0 / _bq_concentration - 1e0, 1e0)
            ELSE 1e9
        END AS _bq_df,
        coalesce(_bq_problem, CASE
            WHEN _bq_t = 0e0 THEN 'no data: this is the prior'
            WHEN _bq_link <> 'identity' AND NOT _bq_has_prior AND _bq_data_weight < 0.5e0 AND _bq_pooled_events > 0e0
                THEN 'too little data to expect one event or non-event: the estimate rests on the pooled rate'
            WHEN _bq_dispersion > 1.05e0 THEN _bq_describe_overdispersion(_bq_estimator = 'rate')
            WHEN _bq_estimator = 'mean' AND _bq_skew_factor > 1.02e0
                THEN 'widened, as the outcome is too skewed for so few rows: pass cap, or if none is negative use '
                    || 'model := ''revenue'''
            WHEN _bq_estimator = 'revenue' AND _bq_orders < 30e0
                THEN 'under 30 orders: much larger ones may not have occurred yet'
        END) AS _bq_note
    FROM _bq_ab_fitted;
