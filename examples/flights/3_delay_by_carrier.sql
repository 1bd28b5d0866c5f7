-- Each carrier's mean delay in minutes, with an interval.
-- One storm delays a whole day's flights, so days are resampled, not flights.
CREATE OR REPLACE TABLE delay_by_carrier AS
SELECT carrier, unnest(blb_mean(arr_delay, cluster := date))
FROM arrivals
GROUP BY carrier;

SELECT carrier, n, round(COLUMNS(['estimate', 'lower', 'upper']), 1)
FROM delay_by_carrier
ORDER BY estimate;

-- A live view: a dashboard computes it from the current rows at each query, without Python.
CREATE OR REPLACE VIEW delay_by_origin AS
SELECT origin, 'median' AS statistic, unnest(blb_median(arr_delay)) FROM arrivals GROUP BY origin
UNION ALL BY NAME
SELECT 'mean' AS statistic, * FROM blb_summary('arrivals', 'arr_delay', group_by := ['origin'], cluster := 'date');
