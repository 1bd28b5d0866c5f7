-- Predicts which December flights will be late: one model per airport, from what is known before the day.
CREATE OR REPLACE VIEW training AS FROM arrivals WHERE month < 12;
CREATE OR REPLACE VIEW december AS FROM arrivals WHERE month = 12;

CREATE OR REPLACE TABLE late_model AS
FROM nb_fit('training', 'late', features := ['carrier', 'hour', 'distance', 'seats'], group_by := ['origin']);

CREATE OR REPLACE TABLE december_risk AS
SELECT date, origin, carrier, flight, dest, hour, late, predicted, probabilities['true'] AS risk
FROM nb_predict('december', 'late_model', group_by := ['origin']);

-- A check: flights in a higher fifth of risk should be late more often.
CREATE OR REPLACE TABLE late_by_risk AS
SELECT fifth, avg(risk) AS mean_risk, unnest(beta_posterior(late))
FROM (SELECT *, least(5, 1 + floor(5 * percent_rank() OVER (ORDER BY risk)))::INT AS fifth FROM december_risk)
GROUP BY fifth;

SELECT fifth, n, round(COLUMNS(['mean_risk', 'estimate', 'lower', 'upper']), 3)
FROM late_by_risk
ORDER BY fifth;
