-- The native forms of the aggregates, which shadow the stored ones on a Python connection.
-- DuckDB gives OVER only to a macro that calls its one aggregate itself.

-- Aggregate: bootstrap.smooth(DOUBLE, DOUBLE, UBIGINT, DOUBLE[]) -> STRUCT(
--   n DOUBLE, unit_count DOUBLE, is_finite DOUBLE, estimate DOUBLE, std_error DOUBLE, squares DOUBLE, cubes DOUBLE,
--   fourths DOUBLE, minimum DOUBLE, maximum DOUBLE, minimum_y DOUBLE, maximum_y DOUBLE,
--   lower_score DOUBLE, upper_score DOUBLE,
--   first STRUCT(unit_count DOUBLE, squares DOUBLE, cubes DOUBLE, fourths DOUBLE, tail_index DOUBLE,
--     tail_scale DOUBLE),
--   second STRUCT(unit_count DOUBLE, squares DOUBLE, cubes DOUBLE, fourths DOUBLE, tail_index DOUBLE,
--     tail_scale DOUBLE))

-- Aggregate: bootstrap.quantile(DOUBLE, UBIGINT, DOUBLE[]) -> STRUCT(
--   n DOUBLE, is_finite DOUBLE, estimate DOUBLE, lower DOUBLE, upper DOUBLE, error_lower DOUBLE, error_upper DOUBLE)

CREATE OR REPLACE TEMP MACRO blb_mean(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_mean(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_mean', 'x', x), 0e0, _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options(
                'mean', cluster, _bq_blb_check_options('blb_mean', level, seed, subsets, subset_size, resamples)
            )
        ),
        _bq_check_level('blb_mean', level)
    );

CREATE OR REPLACE TEMP MACRO blb_sum(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL,
    fixed_count := false
) AS
    _bq_blb_finish_sum(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_sum', 'x', x), 0e0, _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options(_bq_blb_get_sum_stat(fixed_count), cluster,
                _bq_blb_check_options('blb_sum', level, seed, subsets, subset_size, resamples))
        ),
        _bq_check_level('blb_sum', level)
    );

CREATE OR REPLACE TEMP MACRO blb_sd(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_sd(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_sd', 'x', x), 0e0, _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options('sd', cluster,
                _bq_blb_check_options('blb_sd', level, seed, subsets, subset_size, resamples))
        ),
        _bq_check_level('blb_sd', level)
    );

CREATE OR REPLACE TEMP MACRO blb_ratio(
    x, y, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_ratio(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_ratio', 'x', x), _bq_blb_check_number('blb_ratio', 'y', y),
            _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options(
                'ratio', cluster, _bq_blb_check_options('blb_ratio', level, seed, subsets, subset_size, resamples)
            )
        ),
        _bq_check_level('blb_ratio', level)
    );

CREATE OR REPLACE TEMP MACRO blb_corr(
    x, y, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_corr(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_corr', 'x', x), _bq_blb_check_number('blb_corr', 'y', y),
            _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options(
                'corr', cluster, _bq_blb_check_options('blb_corr', level, seed, subsets, subset_size, resamples)
            )
        ),
        _bq_check_level('blb_corr', level)
    );

CREATE OR REPLACE TEMP MACRO blb_diff(
    x, treated, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_diff(
        _py_bootstrap_smooth(
            _bq_blb_check_number('blb_diff', 'x', x), _bq_blb_check_treated('blb_diff', treated),
            _bq_blb_hash_cluster(cluster),
            _bq_blb_pack_options(
                'diff', cluster, _bq_blb_check_options('blb_diff', level, seed, subsets, subset_size, resamples)
            )
        ),
        _bq_check_level('blb_diff', level)
    );

CREATE OR REPLACE TEMP MACRO blb_quantile(
    x, q, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_quantile(_py_bootstrap_quantile(
        _bq_blb_check_number('blb_quantile', 'x', x), _bq_blb_hash_cluster(cluster),
        _bq_blb_pack_quantile_options(
            _bq_blb_check_q('blb_quantile', q), cluster,
            _bq_blb_check_options('blb_quantile', level, seed, subsets, subset_size, resamples)
        )
    ));

CREATE OR REPLACE TEMP MACRO blb_median(
    x, level := 0.95, seed := 0, cluster := NULL, subsets := NULL, subset_size := NULL, resamples := NULL
) AS
    _bq_blb_finish_quantile(_py_bootstrap_quantile(
        _bq_blb_check_number('blb_median', 'x', x), _bq_blb_hash_cluster(cluster),
        _bq_blb_pack_quantile_options(
            0.5e0, cluster,
            _bq_blb_check_options('blb_median', level, seed, subsets, subset_size, resamples)
        )
    ));

CREATE OR REPLACE TEMP MACRO _bq_blb_resample_influence(influence, options) AS
    _py_bootstrap_smooth(influence, 0e0, 0::UBIGINT, _bq_blb_pack_options('sum', NULL, options));

CREATE OR REPLACE TEMP MACRO _bq_blb_summarize_by_row(source, stat, options) AS TABLE
    SELECT _bq_key, _py_bootstrap_smooth(
        _bq_x, _bq_y, 0::UBIGINT, _bq_blb_pack_options(stat, NULL, options)
    ) AS _bq_summary
    FROM query_table(source) GROUP BY _bq_key;
