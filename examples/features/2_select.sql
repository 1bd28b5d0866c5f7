-- First drop the columns that are uninformative for any label.
CREATE OR REPLACE TABLE screening AS
WITH columns AS (SELECT * EXCLUDE (late, date) FROM training)
FROM screen_features('columns');

SELECT feature, note FROM screening WHERE NOT keep;

-- A variable carries a list of names from one step to the next.
SET VARIABLE screened = (SELECT list(feature) FROM screening WHERE keep);

-- Score each feature on its own.
CREATE OR REPLACE TABLE scores AS FROM feature_scores('training', 'late', features := getvariable('screened'));

SELECT feature, round(score, 4) AS bits FROM scores ORDER BY score DESC;

-- Select a set of features by cross-validation.
CREATE OR REPLACE TABLE selection AS
FROM select_features('training', 'late', features := getvariable('screened'), cluster := 'date');

SELECT step, feature, round(log_loss, 4) AS log_loss FROM selection ORDER BY step;
