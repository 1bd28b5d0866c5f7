-- The click rate, and the probability that it exceeds the 10% that pays for the ad.
CREATE OR REPLACE TABLE click_summary AS
SELECT unnest(grid_summary(rate, probability)), sum(probability) FILTER (rate > 0.1) AS prob_profitable
FROM click_rates;

-- The clicks of the next 100 impressions: each rate's forecast, weighted by that rate's probability.
CREATE OR REPLACE TABLE next_clicks AS
SELECT clicks, sum(probability * binomial_pmf(clicks, 100, rate)) AS probability
FROM click_rates, range(101) AS counts(clicks)
GROUP BY clicks
ORDER BY clicks;

FROM click_summary;

SELECT unnest(grid_summary(clicks, probability)) FROM next_clicks;
