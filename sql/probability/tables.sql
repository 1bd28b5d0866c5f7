-- Two-way tables: joint, marginal and conditional probabilities, and whether the two columns are related.

-- SQL for the source's rows with _bq_key, _bq_x, _bq_y and _bq_weight.
CREATE OR REPLACE MACRO _bq_cell_rows_sql(caller, source, x, y, weight, group_by) AS
    _bq_rows_sql(caller, source, group_by, MAP {
        'x': _bq_check_column_name(caller, 'x', x),
        'y': _bq_check_column_name(caller, 'y', y),
        'weight': weight
    });

-- One row for each pair of values in each group of rows. The finish macros below take the result by name.
CREATE OR REPLACE MACRO _bq_cell_counts(caller, rows, weight) AS TABLE
    SELECT
        _bq_key, _bq_x, _bq_y,
        CASE WHEN weight IS NULL THEN count(*)
            ELSE coalesce(sum(_bq_check_non_negative(caller, 'weights', _bq_weight)), 0)
        END AS _bq_n,
        CASE WHEN weight IS NULL THEN 0 ELSE count(*) - count(_bq_weight) END AS _bq_unweighted
    FROM query_table(rows)
    GROUP BY _bq_key, _bq_x, _bq_y;

-- The cells that hold data, with their margins.
CREATE OR REPLACE MACRO _bq_cell_margins(counts) AS TABLE
    SELECT
        _bq_key, _bq_x, _bq_y, _bq_n,
        sum(_bq_n) OVER (PARTITION BY _bq_key, _bq_x) AS _bq_n_x,
        sum(_bq_n) OVER (PARTITION BY _bq_key, _bq_y) AS _bq_n_y,
        sum(_bq_n) OVER (PARTITION BY _bq_key) AS _bq_total
    FROM query_table(counts)
    WHERE _bq_x IS NOT NULL AND _bq_y IS NOT NULL AND _bq_n > 0;

CREATE OR REPLACE MACRO _bq_prob_table_finish(counts) AS TABLE
    SELECT
        _bq_key,
        _bq_x AS x,
        _bq_y AS y,
        _bq_n AS n,
        _bq_n / _bq_total AS joint,
        _bq_n_x / _bq_total AS p_x,
        _bq_n_y / _bq_total AS p_y,
        _bq_n / _bq_n_y AS p_x_given_y,
        _bq_n / _bq_n_x AS p_y_given_x
    FROM _bq_cell_margins(counts);

-- Joint, marginal and conditional probabilities of two columns.
-- weight names a column of counts, for data that is already counted. Rows with a NULL in x, y or weight are skipped.
-- Returns: a row for each pair of values that occurs: the group_by keys, x, y, n, joint, p_x, p_y, p_x_given_y,
--   p_y_given_x.
-- Example: FROM prob_table('titanic', 'Sex', 'Survived', weight := 'Freq') ORDER BY x, y
CREATE OR REPLACE MACRO prob_table(source, x, y, weight := NULL, group_by := []) AS TABLE
    WITH
        _bq_cell_rows AS NOT MATERIALIZED (
            FROM query(_bq_cell_rows_sql('prob_table', source, x, y, weight, group_by))
        ),
        _bq_counts AS (FROM _bq_cell_counts('prob_table', '_bq_cell_rows', weight)),
        _bq_probabilities AS (FROM _bq_prob_table_finish('_bq_counts'))
    FROM _bq_per_group('prob_table', '_bq_probabilities', group_by);

-- The log probability of a sequence of n draws over some cells, under a flat Dirichlet, less the cells' terms.
CREATE OR REPLACE MACRO _bq_flat_dirichlet_scale(cells, n) AS lgamma(cells) - lgamma(cells + n);

-- The variance of Pearson's statistic over all r by c tables of n rows with the same margins (Haldane 1940).
-- sigma = (n * sum(1 / row total) - r^2) / (n - 2), and tau is the same for the columns.
CREATE OR REPLACE MACRO _bq_chi_square_variance(n, r, c, sigma, tau) AS
    2 * n / (n - 3) * ((r - 1) * (n - r) / (n - 1) - sigma) * ((c - 1) * (n - c) / (n - 1) - tau)
    + n * n / (n - 1) * sigma * tau;

CREATE OR REPLACE MACRO _bq_independence_finish(counts) AS TABLE
    WITH
        -- A margin's term is divided among its cells in proportion, so that a sum over cells counts it once.
        _bq_sums AS (
            SELECT
                _bq_key,
                sum(_bq_n) AS _bq_count,
                round(sum(_bq_n / _bq_n_x)) AS _bq_x_levels,
                round(sum(_bq_n / _bq_n_y)) AS _bq_y_levels,
                count(*) AS _bq_cells,
                sum(_bq_n / _bq_n_x / _bq_n_x) AS _bq_x_reciprocals,
                sum(_bq_n / _bq_n_y / _bq_n_y) AS _bq_y_reciprocals,
                sum(pow(_bq_n - _bq_expected, 2) / _bq_expected) AS _bq_observed_chi_square,
                sum(_bq_expected) AS _bq_observed_expected,
                min(_bq_n_x) * min(_bq_n_y) / sum(_bq_n) AS _bq_min_expected,
                sum(
                    lgamma(_bq_n + 1) - _bq_n / _bq_n_x * lgamma(_bq_n_x + 1) - _bq_n / _bq_n_y * lgamma(_bq_n_y + 1)
                ) AS _bq_log_factorials
            FROM (SELECT *, _bq_n_x * _bq_n_y / _bq_total AS _bq_expected FROM _bq_cell_margins(counts))
            GROUP BY _bq_key
        ),
        -- An empty cell adds its expected count.
        _bq_statistics AS (
            SELECT
                *,
                _bq_observed_chi_square
                    + CASE WHEN _bq_cells < _bq_x_levels * _bq_y_levels
                        THEN greatest(_bq_count - _bq_observed_expected, 0) ELSE 0 END
                    AS _bq_chi_square,
                ((_bq_x_levels - 1) * (_bq_y_levels - 1))::BIGINT AS _bq_df,
                _bq_df * _bq_count / nullif(_bq_count - 1, 0) AS _bq_exact_mean,
                CASE WHEN _bq_min_expected < 5 AND _bq_count > 3 THEN _bq_chi_square_variance(
                    _bq_count::DOUBLE, _bq_x_levels, _bq_y_levels,
                    (_bq_count * _bq_x_reciprocals - pow(_bq_x_levels, 2)) / (_bq_count - 2),
                    (_bq_count * _bq_y_reciprocals - pow(_bq_y_levels, 2)) / (_bq_count - 2)
                ) END AS _bq_exact_variance
            FROM _bq_sums
            WHERE _bq_x_levels > 1 AND _bq_y_levels > 1
        ),
        _bq_groups AS (
            SELECT
                _bq_key,
                coalesce(sum(_bq_n) FILTER (_bq_x IS NOT NULL AND _bq_y IS NOT NULL), 0) AS _bq_complete,
                coalesce(sum(_bq_n) FILTER (_bq_x IS NULL OR _bq_y IS NULL), 0) + sum(_bq_unweighted) AS _bq_missing
            FROM query_table(counts)
            GROUP BY _bq_key
        )
    SELECT
        _bq_groups._bq_key,
        _bq_chi_square AS chi_square,
        _bq_df AS df,
        -- In a sparse table, the tail of the gamma distribution with the exact moments applies if it is the larger.
        list_max(list_transform(
            [
                [_bq_df / 2, 2],
                CASE WHEN _bq_exact_variance > 1e-9
                    THEN [pow(_bq_exact_mean, 2) / _bq_exact_variance, _bq_exact_variance / _bq_exact_mean]
                END
            ],
            lambda _gamma: _bq_gamma_sf(_bq_chi_square / _gamma[2], _gamma[1])
        )) AS p_value,
        _bq_log_factorials + _bq_flat_dirichlet_scale(_bq_x_levels * _bq_y_levels, _bq_count)
            - _bq_flat_dirichlet_scale(_bq_x_levels, _bq_count) - _bq_flat_dirichlet_scale(_bq_y_levels, _bq_count)
            AS log_bayes_factor,
        _bq_complete AS n,
        _bq_missing AS n_missing,
        CASE
            WHEN _bq_df IS NULL THEN 'x and y each need at least two values'
            WHEN _bq_min_expected < 5
                THEN 'a cell expects fewer than 5 rows, so p_value is approximate; log_bayes_factor is exact'
        END AS note
    FROM _bq_groups LEFT JOIN _bq_statistics ON _bq_groups._bq_key IS NOT DISTINCT FROM _bq_statistics._bq_key;

-- Pearson's chi-square test and the Bayes factor for an association between two categorical columns.
-- There is no continuity correction; p_value allows for sparse cells. log_bayes_factor is the natural logarithm for
-- "related" over "independent", under flat Dirichlet priors: above 0 favors related, and 3 means odds of 20 to 1.
-- weight names a column of counts, for data that is already counted. Rows with a NULL in x, y or weight are skipped.
-- Returns: a row for each group: the group_by keys, chi_square, df, p_value, log_bayes_factor, n, n_missing, note.
-- Example: FROM independence_test('titanic', 'Sex', 'Survived', weight := 'Freq', group_by := ['Class']) ORDER BY Class
CREATE OR REPLACE MACRO independence_test(source, x, y, weight := NULL, group_by := []) AS TABLE
    WITH
        _bq_cell_rows AS NOT MATERIALIZED (
            FROM query(_bq_cell_rows_sql('independence_test', source, x, y, weight, group_by))
        ),
        _bq_counts AS (FROM _bq_cell_counts('independence_test', '_bq_cell_rows', weight)),
        _bq_tests AS (FROM _bq_independence_finish('_bq_counts'))
    FROM _bq_per_group('independence_test', '_bq_tests', group_by);
