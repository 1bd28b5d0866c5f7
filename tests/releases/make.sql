-- Makes the database that a release leaves behind for test_releases.py. From the repository's root:
--   bayesql run tests/releases/make.sql --db VERSION.duckdb && xz VERSION.duckdb && mv VERSION.duckdb.xz tests/releases
-- Never remake the file of an earlier release. Each view live_X has that release's result in the table saved_X.
CREATE TABLE birds AS
SELECT row_number() OVER () AS id, *, island || ' ' || coalesce(sex, '') AS remark, body_mass_g > 4000 AS heavy
FROM read_data('examples/data/penguins.csv');

CREATE TABLE classes AS
FROM nb_fit('birds', 'species', ['bill_length_mm', 'sex'], text := ['remark'], group_by := ['year']);
CREATE TABLE line AS FROM blb_lm('birds', 'body_mass_g ~ flipper_length_mm * species', group_by := ['year']);
CREATE TABLE odds AS FROM blb_glm('birds', 'sex ~ bill_depth_mm + body_mass_g');
CREATE TABLE forest AS FROM blb_forest('birds', 'species ~ bill_length_mm + island', trees := 20);
CREATE TABLE axes AS FROM pca_fit('birds', ['bill_length_mm', 'bill_depth_mm', 'body_mass_g'], scale := true);

CREATE VIEW live_rates AS SELECT island, unnest(beta_posterior(heavy)) FROM birds GROUP BY island;
CREATE VIEW live_draws AS SELECT id, beta_random(2, 3, id, 1) AS draw FROM birds;
CREATE VIEW live_classes AS SELECT id, predicted, probabilities FROM nb_predict('birds', 'classes', ['year']);
CREATE VIEW live_line AS SELECT id, estimate, lower, upper FROM blb_predict('birds', 'line', ['year']);
CREATE VIEW live_odds AS SELECT id, predicted, estimate, lower, upper FROM blb_predict('birds', 'odds');
CREATE VIEW live_forest AS SELECT id, predicted, probabilities, intervals FROM blb_predict('birds', 'forest');
CREATE VIEW live_axes AS SELECT id, scores FROM pca_transform('birds', 'axes');

CREATE TABLE saved_rates AS FROM live_rates;
CREATE TABLE saved_draws AS FROM live_draws;
CREATE TABLE saved_classes AS FROM live_classes;
CREATE TABLE saved_line AS FROM live_line;
CREATE TABLE saved_odds AS FROM live_odds;
CREATE TABLE saved_forest AS FROM live_forest;
CREATE TABLE saved_axes AS FROM live_axes;
