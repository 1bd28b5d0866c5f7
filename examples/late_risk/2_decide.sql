-- A logistic regression on the out-of-fold log odds maps them to probabilities that match the observed rates.
CREATE OR REPLACE TABLE calibrator AS FROM blb_glm('scored', 'late ~ log_odds', cluster := 'day');

CREATE OR REPLACE TABLE recalibrated AS
SELECT late, day, risk AS raw_risk, estimate AS risk FROM blb_predict('scored', 'calibrator');

FROM calibration_curve('recalibrated', 'late', 'risk', cluster := 'day');

SELECT roc_auc(late, risk) AS auc, brier_score(late, raw_risk) AS raw_brier, brier_score(late, risk) AS brier
FROM recalibrated;

-- A missed delay costs twice as much as a false alarm. With calibrated risks, the best threshold is near 1/3.
CREATE OR REPLACE TABLE decision AS
SELECT threshold, precision, recall, false_positives + 2 * false_negatives AS cost
FROM threshold_curve('recalibrated', 'late', 'risk')
ORDER BY cost, threshold LIMIT 1;

FROM decision;
