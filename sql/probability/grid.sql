-- Grid approximation: a posterior for any prior and likelihood that SQL can express.

-- The minimum number of decimals, up to 15, that represents both numbers exactly, as a power of ten; or NULL.
CREATE OR REPLACE MACRO _bq_grid_find_decimal_scale(start, step) AS
    list_filter(
        list_transform(range(16), lambda _digits: pow(10, _digits)),
        lambda _scale: round(start * _scale) / _scale = start AND round(step * _scale) / _scale = step
    )[1];

-- Rounding may leave stop just short of an integer number of steps, so a tolerance is added.
CREATE OR REPLACE MACRO _bq_grid_count_steps(start, stop, step) AS
    floor((stop - start) / step + least(1e-15 * (abs(start) + abs(stop)) / step, 0.5));

CREATE OR REPLACE MACRO _bq_grid_check_size(start, stop, step) AS
    CASE
        WHEN (isfinite(start) AND isfinite(stop) AND start <= stop) IS NOT TRUE THEN _bq_check(
            'param_grid', [start, stop], false, 'start and stop must be finite, with start at most stop'
        )[1]
        WHEN (step > 0 AND isfinite(step)) IS NOT TRUE
            THEN _bq_check('param_grid', step, false, 'step must be a positive number')
        ELSE _bq_check(
            'param_grid', _bq_grid_count_steps(start, stop, step) + 1, _bq_grid_count_steps(start, stop, step) <= 1e8,
            'a grid may have at most 100,000,000 steps', 'Use a larger step.'
        )
    END::BIGINT;

-- Evenly spaced values from start to stop, both included, with no accumulated rounding error.
-- Each equals its decimal literal, so WHERE value = 0.14 finds its row. Cross join two grids for
-- two parameters.
-- Returns: value, a DOUBLE.
-- Example: FROM param_grid(0, 1, 0.25)
CREATE OR REPLACE MACRO param_grid(start, stop, step) AS TABLE
    SELECT coalesce(
        (round(start::DOUBLE * _bq_scale) + _bq_i * round(step::DOUBLE * _bq_scale)) / _bq_scale,
        least(start::DOUBLE + _bq_i * step::DOUBLE, stop::DOUBLE)
    ) AS value
    FROM
        range(_bq_grid_check_size(start::DOUBLE, stop::DOUBLE, step::DOUBLE)) AS _bq_steps(_bq_i),
        (SELECT _bq_grid_find_decimal_scale(start::DOUBLE, step::DOUBLE) AS _bq_scale);

-- Posterior probabilities over a grid of parameter values, one grid point a row.
-- log_likelihood names the column with the log likelihood of all the data at that point: sum a logpdf or logpmf over
-- the observations. prior names a column of prior weights or densities, which need not sum to 1; without it, all points
-- have the same prior. A row with a NULL in either is skipped.
-- Returns: the source's rows, plus probability, which sums to 1 in each group. It is NULL in a skipped row, and
--   throughout a group where every point is impossible.
-- Example: WITH grid AS (SELECT value AS rate, binomial_logpmf(13, 100, value) AS fit FROM param_grid(0, 0.3, 0.05))
--   FROM grid_posterior('grid', 'fit') ORDER BY rate
CREATE OR REPLACE MACRO grid_posterior(source, log_likelihood, prior := NULL, group_by := [], prefix := '') AS TABLE
    WITH
        _bq_grid_rows AS NOT MATERIALIZED (
            FROM query(_bq_rows_sql('grid_posterior', source, group_by, MAP {
                'log_likelihood': _bq_check_column_name('grid_posterior', 'log_likelihood', log_likelihood),
                'prior': prior
            }))
        ),
        _bq_points AS MATERIALIZED (
            SELECT
                *,
                -- A point with prior 0 has posterior 0, whatever its likelihood.
                CASE WHEN _bq_prior::DOUBLE = 0 THEN -_bq_infinity() ELSE
                    _bq_check(
                        'grid_posterior', _bq_log_likelihood, _bq_log_likelihood::DOUBLE < _bq_infinity(),
                        'a log likelihood must be a number or -inf',
                        'Leave the point where the density is infinite out of the grid.'
                    )::DOUBLE
                    + CASE WHEN prior IS NULL THEN 0 ELSE _bq_ln(_bq_check_non_negative(
                        'grid_posterior', 'a prior weight', _bq_prior, 'Pass the density itself, not its logarithm.'
                    )) END
                END AS _bq_log_weight
            FROM _bq_grid_rows
        ),
        -- Weights are relative to the group's largest, so that they cannot all underflow.
        _bq_maxima AS (
            SELECT _bq_key, nullif(max(_bq_log_weight), -_bq_infinity()) AS _bq_max_log_weight
            FROM _bq_points GROUP BY _bq_key
        ),
        _bq_totals AS (
            SELECT _bq_maxima._bq_key AS _bq_group, _bq_max_log_weight,
                sum(exp(_bq_log_weight - _bq_max_log_weight)) AS _bq_total
            FROM _bq_points JOIN _bq_maxima ON _bq_points._bq_key IS NOT DISTINCT FROM _bq_maxima._bq_key
            GROUP BY ALL
        ),
        _bq_normalized AS (
            SELECT *, {'probability': exp(_bq_log_weight - _bq_max_log_weight) / _bq_total} AS _bq_added
            FROM _bq_points JOIN _bq_totals ON _bq_key IS NOT DISTINCT FROM _bq_group
        )
    FROM _bq_per_row('grid_posterior', '_bq_normalized', ['probability'], prefix);
