-- Selects features, known before the day, that predict a late arrival. Run from the repository's root.
CREATE OR REPLACE TABLE flights AS FROM read_data('examples/data/flights.csv.gz');

-- 30,000 flights are enough to choose features. The same number comes from each month.
CREATE OR REPLACE TABLE candidates AS
WITH arrivals AS (
    SELECT
        arr_delay > 15 AS late, make_date(year, month, day) AS date, year, monthname(date) AS month,
        dayname(date) AS weekday, hour, sched_dep_time, minute, carrier, origin, distance,
        concat_ws('-', date, origin, carrier, flight) AS booking_code
    FROM flights
    WHERE arr_delay IS NOT NULL
)
FROM sample_rows('arrivals', n := 2500, group_by := ['month']);

-- One storm delays a whole day's flights, so the split is by day. Selection uses only the training days.
CREATE OR REPLACE TABLE sides AS FROM split_rows('candidates', test := 0.25, cluster := 'date');
CREATE OR REPLACE VIEW training AS SELECT * EXCLUDE (is_test) FROM sides WHERE NOT is_test;
CREATE OR REPLACE VIEW testing AS SELECT * EXCLUDE (is_test) FROM sides WHERE is_test;
