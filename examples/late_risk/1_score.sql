-- From a classifier to a decision: which flights to flag as likely to arrive late. Run from the repository's root:
--   bayesql run examples/late_risk --db late_risk.duckdb
CREATE OR REPLACE TABLE schedule AS
SELECT arr_delay > 15 AS late, day, carrier, origin, hour, sched_dep_time, sched_arr_time, distance
FROM read_data('examples/data/flights.csv.gz')
WHERE month = 7 AND arr_delay IS NOT NULL;

-- Each flight is scored by a model of other days, since flights of one day share its weather.
CREATE OR REPLACE TABLE scored AS
SELECT late, day, probabilities['true'] AS risk, ln(risk / probabilities['false']) AS log_odds
FROM nb_cross_predict('schedule', 'late ~ .', cluster := 'day');

-- Three features measure the time of day, and naive Bayes counts each in full. So its high risks are too high.
CREATE OR REPLACE TABLE calibration AS FROM calibration_curve('scored', 'late', 'risk', cluster := 'day');

FROM calibration;
