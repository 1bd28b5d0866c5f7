-- A/B tests. reduce.sql turns the rows into moments for each arm, and finish.sql computes the rest from those.

-- Takes the name of _bq_ab_build_rows_sql's rows, and returns the result of caller, ab_test or ab_scorecard.
CREATE OR REPLACE MACRO _bq_ab_analyze(caller, observations, metrics, control, allocation, group_by) AS TABLE
    WITH _bq_ab_caps AS (FROM _bq_ab_find_caps(caller, observations, metrics)),
    _bq_ab_quantiles AS (FROM _bq_ab_find_quantiles(caller, observations, metrics)),
    _bq_ab_moments AS MATERIALIZED (FROM _bq_ab_compute_moments(caller, observations, '_bq_ab_caps', metrics, group_by))
    FROM _bq_ab_finish('_bq_ab_moments', '_bq_ab_quantiles', metrics, control, allocation, group_by, caller);

-- The arms of an experiment compared on one metric: estimates, lifts, probabilities and a decision.
-- Takes one row for each randomised unit, or totals if trials names a column. A NULL arm is skipped; a NULL outcome is
-- an error. control is the arm that the others are compared with. allocation maps each arm to its planned share; the
-- default is equal shares. group_by lists the segments' columns. A segment may have 1,000 arms.
-- model is 'rate' (booleans or successes), 'count' (events; trials is the exposure), 'mean' (any numbers), 'revenue'
-- (mostly zero, never negative, heavy-tailed) or 'quantile' (the quantile q). The default is 'rate', or with per,
-- covariate or cap, 'mean'.
-- per names the denominator of a ratio metric, sum(outcome) / sum(per). covariate names a column from before the
-- assignment, to reduce the variance (CUPED). cap limits outcomes to that quantile of the segment's non-zero ones.
-- margin is the relative loss that is tolerable. shrink pools the lifts of the segments partially.
-- independent_trials is true if rows are totals of randomised units, false if they are units; NULL infers it.
-- Priors: prior_alpha and prior_beta for rate and for revenue's conversion, as in beta_posterior; prior_shape and
-- prior_rate for count, as in poisson_posterior; prior_mean, prior_n and prior_sd for mean, as in normal_posterior.
-- The default for rates, counts and revenue adds at most one event, towards the pooled rate.
-- Returns: per segment and arm: arm, n, estimate, lower, upper, prob_best, prob_beats_control, expected_loss (the
--   expected shortfall from the best arm), lift (diff over the control's absolute value), lift_lower, lift_upper,
--   srm_p_value (the test of the arms' sizes against the allocation), sd, observed (with no prior or covariate),
--   diff (the arm less the control), diff_lower, diff_upper, decision (better, worse, non_inferior or inconclusive;
--   valid at every look, over all the rows of the result), note.
-- Example: WITH landed AS (
--       SELECT origin, arr_delay <= 15 AS on_time FROM flights WHERE dest = 'SJU' AND arr_delay IS NOT NULL
--   )
--   FROM ab_test('landed', 'origin', 'on_time', control := 'EWR', allocation := MAP {'EWR': 0.18, 'JFK': 0.82})
-- Stages:
--   let metrics = _bq_ab_wrap_metric
--   reduce outcomes = _bq_ab_reduce_outcomes IF _bq_ab_needs_outcomes(metrics)
--   merge caps = _bq_ab_merge_caps IF _bq_ab_needs_outcomes(metrics)
--   merge quantiles = _bq_ab_merge_quantiles IF _bq_ab_needs_outcomes(metrics)
--   reduce partial_moments = _bq_ab_reduce_moments
--   merge moments = _bq_ab_merge_moments
--   finish_all _bq_ab_finish
CREATE OR REPLACE MACRO ab_test(
    source, arm, outcome, trials := NULL, model := NULL, control := NULL, allocation := NULL,
    lower_is_better := false, group_by := [], level := 0.95, prior_alpha := NULL, prior_beta := NULL,
    prior_shape := NULL, prior_rate := NULL, prior_mean := NULL, prior_n := NULL, prior_sd := NULL,
    per := NULL, covariate := NULL, cap := NULL, q := 0.5, margin := 0, shrink := false, independent_trials := NULL
) AS TABLE
    WITH _bq_ab_rows AS NOT MATERIALIZED (FROM query(_bq_ab_build_rows_sql(
        'ab_test', source, arm, _bq_ab_check_metrics('ab_test', _bq_ab_wrap_metric(
            outcome, trials, model, per, covariate, cap, q, margin, lower_is_better, shrink, independent_trials,
            _bq_check_level('ab_test', level), prior_alpha, prior_beta, prior_shape, prior_rate, prior_mean, prior_n,
            prior_sd
        ), group_by), group_by
    )))
    FROM _bq_ab_analyze('ab_test', '_bq_ab_rows', _bq_ab_wrap_metric(
        outcome, trials, model, per, covariate, cap, q, margin, lower_is_better, shrink, independent_trials, level,
        prior_alpha, prior_beta, prior_shape, prior_rate, prior_mean, prior_n, prior_sd
    ), control, allocation, group_by);

-- The arms of an experiment compared on several metrics, in one scan of source.
-- metrics is a list of STRUCTs, whose fields are name, outcome and the options of ab_test that describe a metric, or a
-- list of the names of boolean columns. level and shrink are the defaults of each metric. The other arguments are those
-- of ab_test. decision allows for the number of metrics too.
-- Returns: per segment, metric and arm: metric (its name, by default the outcome's), then the columns of ab_test.
-- Example: WITH landed AS (
--       SELECT origin, arr_delay, arr_delay <= 15 AS on_time FROM flights WHERE dest = 'SJU' AND arr_delay IS NOT NULL
--   )
--   FROM ab_scorecard(
--       'landed', 'origin',
--       [{'outcome': 'on_time'}, {'outcome': 'arr_delay', 'model': 'mean', 'cap': 0.99, 'lower_is_better': true}],
--       'EWR', allocation := MAP {'EWR': 0.18, 'JFK': 0.82}
--   )
-- Stages:
--   let metrics = _bq_ab_list_metrics
--   reduce outcomes = _bq_ab_reduce_outcomes IF _bq_ab_needs_outcomes(metrics)
--   merge caps = _bq_ab_merge_caps IF _bq_ab_needs_outcomes(metrics)
--   merge quantiles = _bq_ab_merge_quantiles IF _bq_ab_needs_outcomes(metrics)
--   reduce partial_moments = _bq_ab_reduce_moments
--   merge moments = _bq_ab_merge_moments
--   finish_all _bq_ab_finish_scorecard
CREATE OR REPLACE MACRO ab_scorecard(
    source, arm, metrics, control := NULL, allocation := NULL, group_by := [], level := 0.95, shrink := false
) AS TABLE
    WITH _bq_ab_rows AS NOT MATERIALIZED (FROM query(_bq_ab_build_rows_sql(
        'ab_scorecard', source, arm,
        _bq_ab_check_metrics(
            'ab_scorecard', _bq_ab_check_metric_list(metrics, _bq_ab_list_metrics(metrics, level, shrink)), group_by
        ),
        group_by
    )))
    FROM _bq_ab_analyze(
        'ab_scorecard', '_bq_ab_rows', _bq_ab_list_metrics(metrics, level, shrink), control, allocation, group_by
    );
