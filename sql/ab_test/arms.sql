-- The arms of each segment, and the test of their sizes against the allocation.

CREATE OR REPLACE MACRO _bq_ab_check_allocation(caller, allocation) AS
    _bq_check(
        caller, allocation,
        len(list_filter(map_values(allocation), lambda _share: (_share >= 0 AND isfinite(_share)) IS NOT TRUE)) = 0
            AND list_sum(map_values(allocation)) > 0,
        'allocation must map arms to shares of 0 or more, not all 0', 'Pass one such as MAP {''A'': 0.9, ''B'': 0.1}.'
    );

-- Takes the name of a relation of moments. Adds _bq_is_control, _bq_share, _bq_has_control and _bq_comparison_count (in
-- the whole call). The control, and each arm with a positive share in allocation, is in every segment.
CREATE OR REPLACE MACRO _bq_ab_list_arms(caller, moments, control, allocation) AS TABLE
    WITH _bq_ab_named AS (
        SELECT _bq_key, _bq_metric_index, cast_to_type(_bq_entry['key'], _bq_any_arm) AS _bq_arm,
            bool_or(_bq_entry['value'] IS NULL) AS _bq_is_control, sum(_bq_entry['value']) AS _bq_planned_share
        FROM (
            SELECT _bq_key, _bq_metric_index, any_value(_bq_arm) AS _bq_any_arm,
                unnest(list_append(map_entries(allocation), {'key': control, 'value': NULL})) AS _bq_entry
            FROM query_table(moments) GROUP BY _bq_key, _bq_metric_index
        )
        -- The cast would round 1.5 to the arm 2.
        WHERE _bq_check(
            caller, _bq_entry['key'],
            NOT (contains(typeof(_bq_any_arm), 'INT') AND try_cast(_bq_entry['key'] AS DOUBLE) % 1 <> 0),
            'the arms are integers, so control and allocation must name integers'
        ) IS NOT NULL
        GROUP BY 1, 2, 3
    ),
    _bq_ab_joined AS (
        SELECT coalesce(_bq_seen._bq_key, _bq_plan._bq_key) AS _bq_key,
            coalesce(_bq_seen._bq_metric_index, _bq_plan._bq_metric_index) AS _bq_metric_index,
            coalesce(_bq_seen._bq_arm, _bq_plan._bq_arm) AS _bq_arm, _bq_is_control IS TRUE AS _bq_is_control,
            _bq_planned_share, _bq_seen.* EXCLUDE (_bq_key, _bq_metric_index, _bq_arm)
        FROM query_table(moments) AS _bq_seen FULL JOIN _bq_ab_named AS _bq_plan
            ON _bq_seen._bq_key IS NOT DISTINCT FROM _bq_plan._bq_key
                AND _bq_seen._bq_metric_index = _bq_plan._bq_metric_index AND _bq_seen._bq_arm = _bq_plan._bq_arm
        WHERE _bq_row_count IS NOT NULL OR _bq_plan._bq_is_control OR _bq_planned_share > 0
    ),
    _bq_ab_totals AS (
        SELECT count(*) FILTER (NOT _bq_is_control) AS _bq_comparison_count,
            bool_or(_bq_is_control AND _bq_row_count IS NOT NULL) AS _bq_has_control_rows,
            min(_bq_arm::VARCHAR) FILTER (NOT _bq_is_control) AS _bq_first_arm
        FROM _bq_ab_joined
    )
    SELECT *, coalesce(_bq_planned_share, 1e0) AS _bq_share, control IS NOT NULL AS _bq_has_control
    FROM _bq_ab_joined, _bq_ab_totals
    WHERE CASE
        WHEN _bq_missing_count > 0 THEN error(
            caller || ': the outcome, trials, per and covariate must not be NULL, since skipping those rows would '
            || 'change the metric; got ' || _bq_missing_count || ' in arm ' || _bq_arm::VARCHAR
            || '. Use coalesce(outcome, 0) where NULL means none, or drop the rows with WHERE.'
        )
        WHEN allocation IS NULL AND _bq_is_control AND NOT _bq_has_control_rows THEN error(
            caller || ': control must be one of the arms; got ' || control || '. The arms include '
            || _bq_first_arm || CASE WHEN control = 'false'
                THEN '. If you wrote control = ..., write := instead.'
                ELSE '. To allow a control with no rows, list it in allocation.'
            END
        )
        WHEN allocation IS NOT NULL AND _bq_planned_share IS NULL THEN error(
            caller || ': allocation must give a share to every arm and to the control; got none for '
            || _bq_arm::VARCHAR || '. Add it, or drop its rows with WHERE.'
        )
        ELSE true
    END;

-- For integer df this is a finite sum, which plans in a quarter of the time of the incomplete gamma function.
CREATE OR REPLACE MACRO _bq_ab_compute_chi_square_sf(x, df) AS
    df % 2 * 2e0 * _bq_normal_tail(sqrt(x)) + coalesce(list_sum(list_transform(
        range(df % 2, df - 1, 2), lambda _i: exp(_i / 2e0 * ln(x / 2e0 + 1e-300) - x / 2e0 - lgamma(_i / 2e0 + 1e0))
    )), 0e0);

-- For each list of arm sizes in size_lists, the p-value of the fit to shares: by Pearson's statistic, or where an
-- expected size is under 5 by the likelihood ratio. It is 0 if an arm whose share is 0 has units.
CREATE OR REPLACE MACRO _bq_ab_test_sizes(size_lists, shares) AS
    list_transform(size_lists, lambda _sizes: {'sizes': _sizes, 'unit': list_sum(_sizes) / list_sum(shares)})
    .list_transform(lambda _test: list_transform(
        _test['sizes'], lambda _size, _index: {'size': _size, 'expected': shares[_index] * _test['unit']}
    ).list_filter(lambda _arm: _arm['size'] + _arm['expected'] > 0e0))
    .list_transform(lambda _arms: {
        'df': len(_arms) - 1,
        'min_expected': list_min(list_transform(_arms, lambda _arm: _arm['expected'])),
        'pearson': list_sum(list_transform(
            _arms, lambda _arm: (_arm['size'] - _arm['expected']) ^ 2e0 / _arm['expected']
        )),
        'deviance': abs(list_sum(list_transform(
            _arms, lambda _arm: 2e0 * _arm['size'] * ln(greatest(_arm['size'], 1e0) / _arm['expected'])
        )))
    }).list_transform(lambda _test: struct_insert(
        _test, statistic := CASE WHEN _test['min_expected'] < 5e0 THEN _test['deviance'] ELSE _test['pearson'] END
    )).list_transform(lambda _test: CASE
        WHEN _test['min_expected'] = 0e0 THEN 0e0
        WHEN _test['df'] > 0 THEN _bq_ab_compute_chi_square_sf(_test['statistic'], _test['df'])
    END);

-- Above 1 where an arm's rows are too few, large and similar in size to be single units.
CREATE OR REPLACE MACRO _bq_ab_score_totals(row_count, trial_count, trial_variance) AS
    CASE WHEN trial_count > 0e0 THEN trial_count / row_count
        / greatest(20e0, row_count * (2e0 + 30e0 * trial_variance * (row_count / trial_count) ^ 2e0))
    END;

-- An aggregate over the arms of a segment: whether its rows are totals of randomised units, such as one for each day,
-- rather than the units themselves. Arms with unequal numbers of rows need stronger evidence.
CREATE OR REPLACE MACRO _bq_ab_infer_totals(row_count, trial_count, trial_variance) AS
    max(row_count) <= 1 OR max(_bq_ab_score_totals(row_count, trial_count, trial_variance))
        >= CASE WHEN min(row_count) = max(row_count) THEN 1e0 ELSE 20e0 END;

-- The sample-ratio p-value of a segment, from the p-values of its row counts and of its trial counts.
-- Under an unequal allocation, totals that were taken for units fail the first test but pass the second.
CREATE OR REPLACE MACRO _bq_ab_choose_srm_p_value(p_values, is_totals, is_ambiguous) AS
    CASE WHEN is_totals OR is_ambiguous AND p_values[1] < 0.001e0 AND p_values[2] >= 0.001e0
        THEN p_values[2] ELSE p_values[1]
    END;
