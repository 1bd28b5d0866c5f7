-- A comparison is a set of arms whose posteriors are fitted and integrated together. Comparison 0 is the whole segment.
-- In a segment of three or more arms, each arm also has one with the control alone, so that no third arm affects it.

-- Takes the name of a relation of arms, and returns each once for every comparison that it is in, with
-- _bq_comparison_id and _bq_is_pair, which marks the comparisons of one arm with the control.
CREATE OR REPLACE MACRO _bq_ab_list_comparisons(caller, arms) AS TABLE
    WITH _bq_ab_numbered AS (
        SELECT *, row_number() OVER _bq_segment AS _bq_arm_index, count(*) OVER _bq_segment AS _bq_arm_count
        FROM query_table(arms)
        WINDOW _bq_segment AS (
            PARTITION BY _bq_key, _bq_metric_index ORDER BY _bq_is_control DESC, _bq_arm
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        )
    )
    SELECT *, _bq_comparison_id > 0 OR _bq_has_control AND _bq_arm_count = 2 AS _bq_is_pair
    FROM (
        SELECT *, unnest(CASE
            WHEN _bq_arm_count > 1000 THEN _bq_raise(
                caller || ': a segment may have at most 1,000 arms; got ' || _bq_arm_count
                || '. Check that arm names the column of variants; to rank items, use eb_shrink.'
            )
            WHEN NOT _bq_has_control OR _bq_arm_count <= 2 THEN [0]
            WHEN _bq_is_control THEN list_prepend(0, range(2, _bq_arm_count + 1))
            ELSE [0, _bq_arm_index]
        END) AS _bq_comparison_id
        FROM _bq_ab_numbered
    );

-- Takes the name of _bq_ab_fit_posteriors's result, and returns a row for each comparison: the input of
-- _bq_ab_compare, a summary of each arm in _bq_fitted or _bq_unfitted, and _bq_srm_p_value.
CREATE OR REPLACE MACRO _bq_ab_group_comparisons(posteriors) AS TABLE
    WITH _bq_ab_grouped AS (
        SELECT _bq_key, _bq_metric_index, _bq_comparison_id, _bq_is_pair, metric, _bq_link, _bq_lower_is_better,
            _bq_level, _bq_margin, _bq_shrink, _bq_comparison_count,
            list(_bq_summary) FILTER (_bq_distribution IS NOT NULL) AS _bq_fitted,
            list(_bq_summary) FILTER (_bq_distribution IS NULL) AS _bq_unfitted,
            list(_bq_distribution) FILTER (_bq_distribution IS NOT NULL) AS _bq_distributions,
            bool_or(_bq_t = 0e0) AS _bq_has_empty_arm,
            bool_and(_bq_posterior_mean IS NOT NULL) AS _bq_has_means,
            bool_and(_bq_link <> 'identity' AND NOT _bq_has_prior AND _bq_events = 0e0) AS _bq_has_no_events,
            list(_bq_row_count::DOUBLE) AS _bq_row_counts,
            CASE WHEN bool_and(_bq_is_valid AND _bq_t = trunc(_bq_t)) THEN list(_bq_t) END AS _bq_trial_counts,
            list(_bq_share) AS _bq_shares,
            bool_or(_bq_has_trials) AND coalesce(
                any_value(_bq_independent_trials), _bq_ab_infer_totals(_bq_row_count, _bq_t, _bq_cov_tt)
            ) AS _bq_is_totals,
            bool_or(_bq_has_trials AND _bq_independent_trials IS NULL) AND min(_bq_share) < max(_bq_share)
                AS _bq_is_ambiguous
        FROM (
            SELECT *, {
                'arm': _bq_arm, 'is_control': _bq_is_control, 'estimate': _bq_estimate, 'mean': _bq_posterior_mean,
                'sd': _bq_sd, 'variance': _bq_variance, 'df': _bq_df, 'row_count': _bq_rows, 'trial_count': _bq_t,
                'n': CASE WHEN NOT _bq_has_trials THEN _bq_row_count
                    WHEN _bq_is_valid THEN TRY_CAST(_bq_t AS BIGINT)
                END,
                'observed': CASE WHEN _bq_is_valid THEN coalesce(_bq_quantile['estimate'], _bq_observed) END,
                'widening': CASE WHEN _bq_common_variance > 0e0 THEN sqrt(1e0 + _bq_common_variance / _bq_variance) END,
                'note': _bq_note
            } AS _bq_summary
            FROM query_table(posteriors)
        )
        GROUP BY ALL
    )
    SELECT *, _bq_ab_choose_srm_p_value(_bq_p_values, _bq_is_totals, _bq_is_ambiguous) AS _bq_srm_p_value,
        CASE WHEN _bq_is_pair AND len(_bq_fitted) = 2 THEN 2 - _bq_fitted[1]['is_control']::INTEGER END
            AS _bq_control_index
    FROM (
        SELECT *, CASE WHEN _bq_comparison_id = 0 THEN _bq_ab_test_sizes([_bq_row_counts, _bq_trial_counts], _bq_shares)
        END AS _bq_p_values
        FROM _bq_ab_grouped
    );

-- The variance of the effect that _bq_ab_shrink_lifts pools, by the delta method.
CREATE OR REPLACE MACRO _bq_ab_compute_effect_variance(link, arm, control) AS
    (arm['variance'] + control['variance'] * (arm['estimate'] / control['estimate']) ^ 2e0)
        / CASE WHEN link = 'identity' THEN control['estimate'] ELSE arm['estimate'] END ^ 2e0;

-- A bound of an arm's own interval, with the error that a covariate adjustment shares between the arms.
CREATE OR REPLACE MACRO _bq_ab_widen_bound(arm, bound) AS
    coalesce(arm['estimate'] + (bound - arm['estimate']) * arm['widening'], bound);

-- Takes the name of _bq_ab_compare's result, and returns a row for each arm of each comparison. _bq_in_segment has the
-- results that come from comparison 0, and _bq_in_pair those that come from the comparison with the control.
CREATE OR REPLACE MACRO _bq_ab_unnest_comparisons(compared) AS TABLE
    WITH _bq_ab_pairs AS (
        SELECT *, CASE WHEN _bq_control_index IS NOT NULL THEN {
            'prob_beats_control': _bq_integrals['prob_best'][3 - _bq_control_index],
            'baseline': _bq_control['estimate'],
            'diff': _bq_treatment['estimate'] - _bq_control['estimate'],
            'diff_lower': _bq_integrals['diff_lower'],
            'diff_upper': _bq_integrals['diff_upper'],
            'lift_bounds': CASE
                WHEN _bq_has_no_events OR _bq_integrals['ratio_lower'] IS NULL THEN NULL
                WHEN _bq_control['estimate'] < 0e0
                    THEN [1e0 - _bq_integrals['ratio_upper'], 1e0 - _bq_integrals['ratio_lower']]
                ELSE [_bq_integrals['ratio_lower'] - 1e0, _bq_integrals['ratio_upper'] - 1e0]
            END,
            'has_no_events': _bq_has_no_events,
            'effect_variance': _bq_ab_compute_effect_variance(_bq_link, _bq_treatment, _bq_control),
            'decision': CASE WHEN NOT _bq_has_empty_arm THEN _bq_ab_decide(
                _bq_link, _bq_treatment, _bq_control, _bq_lower_is_better, _bq_margin,
                (1e0 - _bq_level) / _bq_comparison_count
            ) END
        } END AS _bq_pair
        FROM (
            SELECT *, _bq_fitted[3 - _bq_control_index] AS _bq_treatment, _bq_fitted[_bq_control_index] AS _bq_control
            FROM query_table(compared)
        )
    )
    SELECT _bq_key, _bq_metric_index, metric, _bq_link, _bq_level, _bq_shrink, _bq_summary['arm'] AS arm,
        _bq_is_pair AND NOT _bq_summary['is_control'] AS _bq_is_treatment,
        CASE WHEN NOT _bq_summary['is_control'] THEN _bq_pair END AS _bq_in_pair,
        CASE WHEN _bq_comparison_id = 0 THEN {
            'n': _bq_summary['n'], 'observed': _bq_summary['observed'], 'estimate': _bq_summary['estimate'],
            'sd': _bq_summary['sd'] * coalesce(_bq_summary['widening'], 1e0),
            'lower': _bq_ab_widen_bound(_bq_summary, _bq_arm_lower),
            'upper': _bq_ab_widen_bound(_bq_summary, _bq_arm_upper),
            'srm_p_value': _bq_srm_p_value,
            'prob_best': CASE WHEN _bq_is_ranked THEN _bq_arm_prob_best END,
            'expected_loss': CASE WHEN _bq_has_means THEN greatest(
                0e0, (_bq_expected_best - _bq_summary['mean']) * CASE WHEN _bq_lower_is_better THEN -1e0 ELSE 1e0 END
            ) END,
            'note': concat_ws('; ', _bq_summary['note'], CASE
                WHEN _bq_summary['estimate'] IS NULL THEN NULL
                WHEN NOT _bq_is_ranked THEN 'another arm has no posterior, so none is ranked'
                WHEN _bq_fitted_count = 1 THEN 'the only arm: nothing to compare'
                WHEN _bq_has_empty_arm AND _bq_summary['trial_count'] > 0e0
                    THEN 'another arm has no data: this is compared with its prior'
                WHEN NOT _bq_has_means THEN 'expected_loss needs 3 rows in every arm'
            END)
        } END AS _bq_in_segment
    FROM (
        SELECT *, len(_bq_fitted) AS _bq_fitted_count, _bq_unfitted IS NULL AS _bq_is_ranked,
            _bq_integrals['best_mean'] AS _bq_expected_best,
            unnest(list_concat(_bq_fitted, _bq_unfitted)) AS _bq_summary,
            unnest(_bq_integrals['lower']) AS _bq_arm_lower, unnest(_bq_integrals['upper']) AS _bq_arm_upper,
            unnest(_bq_integrals['prob_best']) AS _bq_arm_prob_best
        FROM _bq_ab_pairs
    );
