-- Ranks aircraft by punctuality. Some flew from New York once in 2013, and some 500 times.
-- Run from the repository's root.

CREATE OR REPLACE TABLE landings AS
SELECT tailnum, month, arr_delay <= 15 AS on_time
FROM read_data('examples/data/flights.csv.gz')
WHERE arr_delay IS NOT NULL;

-- Rank on the odd months, and keep the even months to evaluate the rankings.
CREATE OR REPLACE TABLE aircraft AS
SELECT
    tailnum,
    count(*) FILTER (month % 2 = 1 AND on_time) AS on_time,
    count(*) FILTER (month % 2 = 1) AS flown,
    count(*) FILTER (month % 2 = 0 AND on_time) AS held_out_on_time,
    count(*) FILTER (month % 2 = 0) AS held_out_flown
FROM landings
GROUP BY tailnum
HAVING flown > 0;
