-- The probability of a late arrival at each destination, with an interval.
CREATE OR REPLACE TABLE late_by_destination AS
SELECT dest, unnest(beta_posterior(late))
FROM arrivals
GROUP BY dest;

-- The five worst. Ranking by the lower bound keeps out a destination with a few unlucky flights.
SELECT dest, n, round(COLUMNS(['estimate', 'lower', 'upper']), 3)
FROM late_by_destination
ORDER BY lower DESC
LIMIT 5;
