-- The stored aggregates of smooth statistics. python_forms.sql has the forms that resample.

-- The mean, with a bootstrap interval that allows for skew and heavy tails.
-- cluster keeps related rows together, such as one user's orders. Rows with a NULL in any argument are skipped.
-- With Python, a group of up to 4,000 rows or clusters is resampled whole, and a larger one through 4 subsets of 100;
-- subsets, subset_size and resamples (of each subset) override that, and seed selects other resamples. Without Python,
-- the bounds are the closed-form limit of the same interval, and those four options have no effect.
-- Kind: aggregate
-- Returns: STRUCT of estimate (exact, from all rows), std_error, lower, upper, n (rows used), note.
-- Example: SELECT origin, unnest(blb_mean(arr_delay)) FROM flights GROUP BY origin ORDER BY origin
-- Stages:
--   reduce _bq_blb_reduce_mean
--   merge _bq_blb_merge_states
--   finish _bq_blb_finish_mean
CREATE OR REPLACE MACRO blb_mean(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_mean(
        _bq_blb_summarize_mean(
            _bq_blb_check_number('blb_mean', 'x', x), cluster,
            _bq_blb_check_options('blb_mean', level, seed, subsets, subset_size, resamples)
        ),
        _bq_check_level('blb_mean', level)
    );

-- The total, with a bootstrap interval.
-- The number of rows or clusters is random too, as the number of orders in a day is. With fixed_count := true, the
-- interval is for the total of exactly as many as the group has.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares. It is resampled only with Python.
-- Example: SELECT species, unnest(blb_sum(body_mass_g)) FROM penguins GROUP BY species ORDER BY species
CREATE OR REPLACE MACRO blb_sum(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL,
    fixed_count := false
) AS
    _bq_blb_finish_sum(
        _bq_blb_summarize_rows(_bq_blb_get_sum_stat(fixed_count), list(_bq_blb_pack_row(
            _bq_blb_check_number('blb_sum', 'x', x), 0e0, cluster,
            _bq_blb_check_options('blb_sum', level, seed, subsets, subset_size, resamples)
        ))),
        _bq_check_level('blb_sum', level)
    );

-- The sample standard deviation, with a bootstrap interval.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares. It is resampled only with Python.
-- Example: SELECT species, unnest(blb_sd(body_mass_g)) FROM penguins GROUP BY species ORDER BY species
CREATE OR REPLACE MACRO blb_sd(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_sd(
        _bq_blb_summarize_rows('sd', list(_bq_blb_pack_row(
            _bq_blb_check_number('blb_sd', 'x', x), 0e0, cluster,
            _bq_blb_check_options('blb_sd', level, seed, subsets, subset_size, resamples)
        ))),
        _bq_check_level('blb_sd', level)
    );

-- sum(x) / sum(y), with a bootstrap interval: revenue per visit, or miles per minute.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares. It is resampled only with Python.
-- Example: SELECT origin, unnest(blb_ratio(distance, air_time)) FROM flights GROUP BY origin ORDER BY origin
CREATE OR REPLACE MACRO blb_ratio(
    x, y, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_ratio(
        _bq_blb_summarize_rows('ratio', list(_bq_blb_pack_row(
            _bq_blb_check_number('blb_ratio', 'x', x), _bq_blb_check_number('blb_ratio', 'y', y),
            cluster,
            _bq_blb_check_options('blb_ratio', level, seed, subsets, subset_size, resamples)
        ))),
        _bq_check_level('blb_ratio', level)
    );

-- Pearson's correlation, with a bootstrap interval.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares. It is resampled only with Python.
-- Example: SELECT species, unnest(blb_corr(bill_length_mm, bill_depth_mm))
--   FROM penguins GROUP BY species ORDER BY species
CREATE OR REPLACE MACRO blb_corr(
    x, y, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_corr(
        _bq_blb_summarize_rows('corr', list(_bq_blb_pack_row(
            _bq_blb_check_number('blb_corr', 'x', x), _bq_blb_check_number('blb_corr', 'y', y),
            cluster,
            _bq_blb_check_options('blb_corr', level, seed, subsets, subset_size, resamples)
        ))),
        _bq_check_level('blb_corr', level)
    );

-- The mean of x where treated is true, less its mean where it is false, with a bootstrap interval.
-- Kind: aggregate
-- Returns: the same STRUCT as blb_mean, whose options it shares. It is resampled only with Python.
-- Example: SELECT species, unnest(blb_diff(body_mass_g, sex = 'male')) FROM penguins GROUP BY species ORDER BY species
CREATE OR REPLACE MACRO blb_diff(
    x, treated, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_diff(
        _bq_blb_summarize_rows('diff', list(_bq_blb_pack_row(
            _bq_blb_check_number('blb_diff', 'x', x), _bq_blb_check_treated('blb_diff', treated),
            cluster,
            _bq_blb_check_options('blb_diff', level, seed, subsets, subset_size, resamples)
        ))),
        _bq_check_level('blb_diff', level)
    );
