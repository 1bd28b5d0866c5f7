-- Partial pooling of lifts across segments.

-- Takes the name of a relation of results with _bq_effect and _bq_effect_variance: the log ratio to the control, or
-- under the identity link the lift. Where _bq_shrink is true, replaces the lift and the difference by their empirical
-- Bayes estimates under a normal distribution of effects, for each metric and arm. The variance between segments is
-- DerSimonian and Laird's (1986), and the interval allows for its estimation as in Morris (1983).
CREATE OR REPLACE MACRO _bq_ab_shrink_lifts(results) AS TABLE
    WITH _bq_ab_precisions AS (
        SELECT *, CASE WHEN _bq_shrink AND lift IS NOT NULL THEN 1e0 / _bq_effect_variance END AS _bq_precision
        FROM query_table(results)
    ),
    _bq_ab_heterogeneity AS (
        SELECT *, count(_bq_precision) OVER _bq_segments AS _bq_segment_count,
            greatest(0e0, (
                sum(_bq_precision * _bq_effect ^ 2e0) OVER _bq_segments
                - sum(_bq_precision * _bq_effect) OVER _bq_segments ^ 2e0 / sum(_bq_precision) OVER _bq_segments
                - (_bq_segment_count - 1)
            ) / nullif(
                sum(_bq_precision) OVER _bq_segments
                - sum(_bq_precision ^ 2e0) OVER _bq_segments / sum(_bq_precision) OVER _bq_segments, 0e0
            )) AS _bq_between_variance
        FROM _bq_ab_precisions
        WINDOW _bq_segments AS (PARTITION BY _bq_metric_index, arm)
    ),
    _bq_ab_pooled AS (
        SELECT *, sum(_bq_weight * _bq_effect) OVER _bq_segments / sum(_bq_weight) OVER _bq_segments AS _bq_mean_effect,
            1e0 / sum(_bq_weight) OVER _bq_segments AS _bq_mean_variance,
            CASE WHEN _bq_segment_count > 3
                THEN (_bq_segment_count - 3) / (_bq_segment_count - 1) * _bq_effect_variance * _bq_weight
            END AS _bq_shrinkage
        FROM (SELECT *, 1e0 / (1e0 / _bq_precision + _bq_between_variance) AS _bq_weight FROM _bq_ab_heterogeneity)
        WINDOW _bq_segments AS (PARTITION BY _bq_metric_index, arm)
    ),
    _bq_ab_shrunk AS (
        SELECT *, CASE WHEN _bq_shrinkage IS NOT NULL THEN list_transform(
            list_transform([0e0, -1e0, 1e0], lambda _side: _bq_center + _side * _bq_half_width),
            lambda _effect: CASE WHEN _bq_link = 'identity' THEN _effect ELSE exp(_effect) - 1e0 END
        ) END AS _bq_lifts
        FROM (
            SELECT *, _bq_effect + _bq_shrinkage * (_bq_mean_effect - _bq_effect) AS _bq_center,
                _bq_normal_quantile((1e0 + _bq_level) / 2e0) * sqrt(
                    _bq_effect_variance * (1e0 - _bq_shrinkage) + _bq_shrinkage ^ 2e0
                    * (_bq_mean_variance + 2e0 / (_bq_segment_count - 3) * (_bq_effect - _bq_mean_effect) ^ 2e0)
                ) AS _bq_half_width
            FROM _bq_ab_pooled
        )
    )
    SELECT * REPLACE (
        coalesce(_bq_lifts[1], lift) AS lift,
        coalesce(_bq_lifts[2], lift_lower) AS lift_lower,
        coalesce(_bq_lifts[3], lift_upper) AS lift_upper,
        coalesce(_bq_lifts[1] * abs(_bq_baseline), diff) AS diff,
        coalesce(_bq_lifts[2] * abs(_bq_baseline), diff_lower) AS diff_lower,
        coalesce(_bq_lifts[3] * abs(_bq_baseline), diff_upper) AS diff_upper,
        nullif(concat_ws(
            '; ', note,
            CASE WHEN _bq_precision IS NOT NULL AND _bq_lifts IS NULL THEN 'not shrunk: that needs 4 segments' END
        ), '') AS note
    )
    FROM _bq_ab_shrunk;
