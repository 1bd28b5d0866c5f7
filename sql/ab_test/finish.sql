-- The finish stage of ab_test and ab_scorecard: from moments to results. After _bq_ab_list_arms, every step but
-- shrinkage is partitioned by _bq_key, so that DuckDB applies a filter on a segment before the integrals.

-- A row for each of the metrics, with its options as columns and their defaults applied.
CREATE OR REPLACE MACRO _bq_ab_list_options(metrics) AS TABLE
    SELECT _bq_metric_index, _bq_m['name'] AS metric, _bq_ab_get_model(_bq_m) AS _bq_model,
        _bq_ab_get_estimator(_bq_m) AS _bq_estimator,
        CASE WHEN _bq_estimator = 'rate' THEN 'logit' WHEN _bq_estimator IN ('count', 'revenue') THEN 'log'
            ELSE 'identity'
        END AS _bq_link,
        _bq_m['trials'] IS NOT NULL AS _bq_has_trials, _bq_m['independent_trials'] AS _bq_independent_trials,
        coalesce(_bq_m['q'], 0.5e0) AS _bq_q, coalesce(_bq_m['margin'], 0e0) AS _bq_margin,
        _bq_m['lower_is_better'] AS _bq_lower_is_better, _bq_m['shrink'] AS _bq_shrink, _bq_m['level'] AS _bq_level,
        coalesce(_bq_m['prior_alpha'], _bq_m['prior_beta'], _bq_m['prior_shape'], _bq_m['prior_rate']) IS NOT NULL
            AS _bq_has_prior,
        coalesce(_bq_m['prior_alpha'], _bq_m['prior_shape'], 1e0) AS _bq_prior_a,
        coalesce(_bq_m['prior_beta'], _bq_m['prior_rate'], (_bq_estimator <> 'count')::DOUBLE) AS _bq_prior_b,
        _bq_summarize_normal_prior(_bq_m['prior_mean'], _bq_m['prior_n'], _bq_m['prior_sd']) AS _bq_normal_prior
    FROM (
        SELECT unnest(_bq_list) AS _bq_m, unnest(range(1, len(_bq_list) + 1)) AS _bq_metric_index
        FROM (SELECT metrics AS _bq_list)
    );

-- Takes the name of _bq_ab_unnest_comparisons's result, and returns a row for each segment, metric and arm, with the
-- public columns and the input of _bq_ab_shrink_lifts.
CREATE OR REPLACE MACRO _bq_ab_assemble_results(parts) AS TABLE
    SELECT _bq_key, _bq_metric_index, metric, _bq_link, _bq_level, _bq_shrink, arm, _bq_s['n'] AS n,
        _bq_s['estimate'] AS estimate, _bq_s['lower'] AS lower, _bq_s['upper'] AS upper,
        _bq_s['prob_best'] AS prob_best, _bq_p['prob_beats_control'] AS prob_beats_control,
        _bq_s['expected_loss'] AS expected_loss,
        CASE WHEN _bq_p['lift_bounds'] IS NOT NULL THEN _bq_p['diff'] / abs(_bq_p['baseline']) END AS lift,
        nullif(_bq_p['lift_bounds'][1], 'inf') AS lift_lower, nullif(_bq_p['lift_bounds'][2], 'inf') AS lift_upper,
        _bq_s['srm_p_value'] AS srm_p_value, _bq_s['sd'] AS sd, _bq_s['observed'] AS observed,
        _bq_p['diff'] AS diff, _bq_p['diff_lower'] AS diff_lower, _bq_p['diff_upper'] AS diff_upper,
        CASE WHEN _bq_is_treatment THEN coalesce(
            CASE WHEN (srm_p_value < 0.001e0) IS NOT TRUE THEN _bq_p['decision'] END, 'inconclusive'
        ) END AS decision,
        nullif(concat_ws('; ',
            CASE WHEN srm_p_value < 0.001e0
                THEN 'sample-ratio mismatch: the arms'' sizes do not fit the allocation, so check the assignment'
            END,
            nullif(_bq_s['note'], ''),
            CASE
                WHEN _bq_p['has_no_events'] THEN 'no lift: neither this arm nor the control has an event'
                WHEN diff IS NOT NULL AND lift IS NULL THEN 'no lift: the control''s interval includes 0'
            END
        ), '') AS note,
        _bq_p['baseline'] AS _bq_baseline, _bq_p['effect_variance'] AS _bq_effect_variance,
        CASE WHEN _bq_link = 'identity' THEN lift ELSE ln(greatest(1e0 + lift, 1e-300)) END AS _bq_effect
    FROM (
        SELECT _bq_key, _bq_metric_index, metric, _bq_link, _bq_level, _bq_shrink, arm,
            any_value(_bq_in_segment) AS _bq_s, any_value(_bq_in_pair) AS _bq_p,
            bool_or(_bq_is_treatment) AS _bq_is_treatment
        FROM query_table(parts) GROUP BY ALL
    );

-- Takes the names of _bq_ab_compute_moments's and _bq_ab_find_quantiles's results. Returns the result of caller,
-- ab_test or ab_scorecard.
CREATE OR REPLACE MACRO _bq_ab_finish(
    moments, quantiles, metrics, control, allocation, group_by, caller := 'ab_test'
) AS TABLE
    WITH _bq_ab_arms AS MATERIALIZED (
        SELECT * REPLACE (
            coalesce(_bq_row_count, 0) AS _bq_row_count, _bq_is_valid IS NOT FALSE AS _bq_is_valid,
            coalesce(_bq_sum_y, 0e0) AS _bq_sum_y, coalesce(_bq_sum_t, 0e0) AS _bq_sum_t,
            coalesce(_bq_order_count, 0e0) AS _bq_order_count
        )
        FROM _bq_ab_list_arms(
            caller, moments, control::VARCHAR, _bq_ab_check_allocation(caller, allocation::MAP(VARCHAR, DOUBLE))
        )
    ),
    _bq_ab_members AS (
        SELECT _bq_member.*, _bq_options.* EXCLUDE (_bq_metric_index), _bq_quantile
        FROM _bq_ab_list_comparisons(caller, '_bq_ab_arms') AS _bq_member
        JOIN _bq_ab_list_options(metrics) AS _bq_options USING (_bq_metric_index)
        LEFT JOIN query_table(quantiles) AS _bq_sample ON _bq_member._bq_key IS NOT DISTINCT FROM _bq_sample._bq_key
            AND _bq_member._bq_metric_index = _bq_sample._bq_metric_index AND _bq_member._bq_arm = _bq_sample._bq_arm
    ),
    _bq_ab_posteriors AS (FROM _bq_ab_fit_posteriors('_bq_ab_members')),
    _bq_ab_comparisons AS (FROM _bq_ab_group_comparisons('_bq_ab_posteriors')),
    _bq_ab_compared AS (FROM query(CASE WHEN len(group_by) = 0
        THEN 'FROM _bq_ab_compare(''_bq_ab_comparisons'')' ELSE 'FROM _bq_ab_compare_many(''_bq_ab_comparisons'')'
    END)),
    _bq_ab_parts AS (FROM _bq_ab_unnest_comparisons('_bq_ab_compared')),
    _bq_ab_results AS (FROM _bq_ab_assemble_results('_bq_ab_parts')),
    _bq_ab_result AS (
        SELECT _bq_key, COLUMNS(CASE caller WHEN 'ab_scorecard' THEN '^(metric|arm)$' ELSE '^arm$' END), n, estimate,
            lower, upper, prob_best, prob_beats_control, expected_loss, lift, lift_lower, lift_upper, srm_p_value,
            sd, observed, diff, diff_lower, diff_upper, decision, note
        FROM query(CASE WHEN list_bool_or(list_transform(metrics, lambda _metric: _metric['shrink']))
            THEN 'FROM _bq_ab_shrink_lifts(''_bq_ab_results'')' ELSE 'FROM _bq_ab_results'
        END)
        ORDER BY _bq_key, _bq_metric_index, arm
    )
    FROM _bq_per_group(caller, '_bq_ab_result', group_by);
