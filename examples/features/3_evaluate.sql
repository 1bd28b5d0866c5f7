SET VARIABLE selected = (SELECT list(feature ORDER BY step) FROM selection);

CREATE OR REPLACE TABLE model AS FROM nb_fit('training', 'late', features := getvariable('selected'));

-- On the held-out days, compare the model with a baseline that predicts the overall late rate for every flight.
CREATE OR REPLACE TABLE evaluation AS
SELECT
    count(*) AS n,
    roc_auc(late, probabilities['true']) AS auc,
    log_loss(late, probabilities) AS log_loss,
    log_loss(late, MAP {'true': rate, 'false': 1 - rate}) AS baseline_log_loss
FROM nb_predict('testing', 'model'), (SELECT avg(late::INTEGER) AS rate FROM training);

SELECT n, round(COLUMNS(* EXCLUDE (n)), 4) FROM evaluation;
