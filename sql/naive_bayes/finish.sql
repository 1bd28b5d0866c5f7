-- The finish stage: statistics (see reduce.sql) to a model. The model keeps them, so that it can be merged.

-- Frequency weights lose one degree of freedom; weights that add up to less than 2 lose half of theirs.
CREATE OR REPLACE MACRO _bq_nb_compute_df(n) AS greatest(n - 1, n / 2);

-- variance, or NULL if it is only the rounding error of values of this magnitude.
CREATE OR REPLACE MACRO _bq_nb_nullify_noise(variance, magnitude) AS
    CASE WHEN variance > greatest((2e-15 * magnitude) ^ 2, 1e-300) AND isfinite(variance) THEN variance END;

CREATE OR REPLACE MACRO _bq_nb_check_laplace(caller, laplace) AS
    _bq_check(caller, laplace, (laplace >= 0 AND isfinite(laplace::DOUBLE)) IS TRUE,
        'laplace must be 0 or more')::DOUBLE;

CREATE OR REPLACE MACRO _bq_nb_check_class_count(caller, class_count) AS
    _bq_check(
        caller, class_count, class_count <= 10000, 'a label can have at most 10000 classes',
        'Put a numeric label into bins.'
    ) >= 0;

-- A class's entry in class_priors, before the entries are scaled to add up to 1.
CREATE OR REPLACE MACRO _bq_nb_get_fixed_prior(caller, class_priors, class) AS
    CASE
        WHEN class_priors IS NULL THEN NULL
        WHEN class_priors::VARCHAR = 'uniform' THEN 1
        WHEN try_cast(class_priors AS MAP(VARCHAR, DOUBLE))[class::VARCHAR] BETWEEN 1e-300 AND 1e300
            THEN try_cast(class_priors AS MAP(VARCHAR, DOUBLE))[class::VARCHAR]
        ELSE error(
            caller || ': class_priors must be ''uniform'' or a MAP with a positive number for every class; got '
            || class_priors::VARCHAR || ', with none for ' || _bq_literal(class::VARCHAR) || '.'
        )
    END;

-- The model, with _bq_key for its keys. statistics names a relation of merged statistics.
CREATE OR REPLACE MACRO _bq_nb_estimate_parameters(caller, statistics, laplace, class_priors) AS TABLE
    WITH _bq_nb_merged AS MATERIALIZED (FROM query_table(statistics)),
    _bq_nb_classes AS (
        SELECT _bq_key, class_label FROM _bq_nb_merged
        WHERE distribution = 'prior' AND class_label IS NOT NULL AND n > 0
        QUALIFY _bq_nb_check_class_count(caller, count(*) OVER (PARTITION BY _bq_key))
    ),
    _bq_nb_entries AS (
        SELECT _bq_key, feature, feature_type, distribution, feature_level FROM _bq_nb_merged
        WHERE class_label IS NOT NULL AND (n > 0 OR feature_level IS NULL)
        GROUP BY _bq_key, feature, feature_type, distribution, feature_level
        QUALIFY feature_level IS NOT NULL OR count(*) OVER (PARTITION BY _bq_key, feature, distribution) = 1
    ),
    _bq_nb_size AS (
        SELECT sum(e.entry_count * c.class_count) AS row_count
        FROM (SELECT _bq_key, count(*) AS entry_count FROM _bq_nb_entries GROUP BY ALL) AS e
        JOIN (SELECT _bq_key, count(*) AS class_count FROM _bq_nb_classes GROUP BY ALL) AS c
            ON e._bq_key IS NOT DISTINCT FROM c._bq_key
    ),
    _bq_nb_grid AS MATERIALIZED (
        SELECT
            e.*, c.class_label, coalesce(s.n, 0) AS n, s.mean, s.sum_squares,
            _bq_nb_check_laplace(caller, laplace) AS smoothing,
            CASE WHEN e.distribution = 'prior'
                THEN _bq_nb_get_fixed_prior(caller, class_priors, c.class_label) END::DOUBLE AS fixed_prior,
            -- The count, and the family: the rows whose probabilities add up to 1 within a class.
            CASE WHEN e.distribution IN ('prior', 'categorical', 'text') THEN coalesce(s.n, 0)
                ELSE coalesce(s.n * s.mean, 0) END AS total,
            CASE WHEN e.distribution <> 'multinomial' THEN e.feature END AS family
        FROM (
            FROM _bq_nb_entries WHERE (
                SELECT _bq_check(
                    caller, row_count, row_count <= 5e7,
                    'a model can have at most 50 million rows (groups x classes x levels)',
                    'Exclude the features with the most levels.'
                ) > 0 FROM _bq_nb_size
            )
        ) AS e
        JOIN _bq_nb_classes AS c ON e._bq_key IS NOT DISTINCT FROM c._bq_key
        LEFT JOIN _bq_nb_merged AS s
            ON s._bq_key IS NOT DISTINCT FROM e._bq_key AND s.class_label = c.class_label AND s.feature = e.feature
            AND s.distribution = e.distribution AND s.feature_level IS NOT DISTINCT FROM e.feature_level
    ),
    -- Windows would be shorter, but are slow with thousands of small partitions.
    _bq_nb_families AS (
        SELECT _bq_key, family, distribution, class_label, fsum(total + smoothing) AS family_total,
            count(*) AS family_size
        FROM _bq_nb_grid
        GROUP BY _bq_key, family, distribution, class_label
    ),
    _bq_nb_overall AS (
        SELECT
            _bq_key, feature, distribution,
            sum(n) AS overall_n,
            fsum(total) / nullif(sum(n), 0) AS overall_mean,
            sum(fixed_prior) AS fixed_total,
            sum(sum_squares) AS within,
            within / nullif(sum(greatest(n - 1, 0)), 0) AS pooled_variance,
            list({'n': n, 'mean': mean}) FILTER (distribution = 'gaussian') AS class_means
        FROM _bq_nb_grid
        GROUP BY _bq_key, feature, distribution
    ),
    _bq_nb_variances AS (
        SELECT
            g.*, family_total, family_size, o.* EXCLUDE (_bq_key, feature, distribution),
            _bq_nb_nullify_noise(sum_squares / nullif(_bq_nb_compute_df(n), 0), mean) AS class_variance
        FROM _bq_nb_grid AS g
        -- Inner joins could be reordered into one between the two summaries, on the distribution alone.
        LEFT JOIN _bq_nb_families AS f
            ON f._bq_key IS NOT DISTINCT FROM g._bq_key AND f.family IS NOT DISTINCT FROM g.family
            AND f.distribution = g.distribution AND f.class_label = g.class_label
        LEFT JOIN (
            SELECT * EXCLUDE (class_means), _bq_nb_nullify_noise(
                (within + _bq_nb_sum_squares_between(class_means, overall_mean))
                    / nullif(_bq_nb_compute_df(overall_n), 0),
                overall_mean
            ) AS overall_variance
            FROM _bq_nb_overall
        ) AS o ON o._bq_key IS NOT DISTINCT FROM g._bq_key AND o.feature = g.feature AND o.distribution = g.distribution
    )
    SELECT
        _bq_key, feature, distribution, class_label, feature_level, n,
        CASE WHEN distribution IN ('gaussian', 'poisson') THEN coalesce(s.mean, overall_mean) ELSE s.mean END AS mean,
        -- A class with zero variance gets the pooled variance / n, as if from one more observation.
        CASE
            WHEN overall_variance IS NULL THEN NULL
            WHEN n = 0 THEN overall_variance
            ELSE coalesce(
                class_variance, coalesce(_bq_nb_nullify_noise(pooled_variance, overall_mean),
                    overall_variance) / greatest(n, 1)
            )
        END AS variance,
        CASE
            WHEN overall_n = 0 THEN NULL
            WHEN distribution = 'prior' THEN coalesce(fixed_prior / fixed_total, n / overall_n)
            WHEN distribution = 'bernoulli' THEN coalesce((total + smoothing) / nullif(n + 2 * smoothing, 0), 0.5)
            WHEN distribution IN ('categorical', 'multinomial', 'text')
                THEN coalesce((total + smoothing) / nullif(family_total, 0), 1 / family_size)
        END AS probability,
        CASE WHEN distribution = 'poisson'
            THEN coalesce((total + smoothing) / nullif(n, 0), overall_mean) END AS poisson_rate,
        CASE
            WHEN overall_n = 0 THEN 'no values: ignored'
            WHEN distribution = 'gaussian' AND overall_variance IS NULL THEN 'constant: ignored'
            WHEN distribution IN ('gaussian', 'poisson') AND n = 0
                THEN 'no values in this class: uses those of all classes'
            WHEN distribution = 'gaussian' AND class_variance IS NULL
                THEN 'zero variance in this class: fallback variance'
        END AS note,
        sum_squares, smoothing AS laplace, fixed_prior, feature_type, 2 AS format_version
    FROM _bq_nb_variances AS s
    UNION ALL BY NAME
    SELECT
        _bq_key, any_value(feature) AS feature, 'prior' AS distribution, 0 AS n, 'no labelled rows' AS note,
        _bq_nb_check_laplace(caller, laplace) AS laplace, 2 AS format_version
    FROM _bq_nb_merged AS g ANTI JOIN _bq_nb_classes AS c ON g._bq_key IS NOT DISTINCT FROM c._bq_key
    WHERE distribution = 'prior'
    GROUP BY _bq_key;

-- The rows of the CTE named finished, in order, with a column for each key.
CREATE OR REPLACE MACRO _bq_nb_format_model(caller, finished, group_by) AS TABLE
    WITH _bq_nb_ordered AS (
        FROM query_table(finished) ORDER BY _bq_key, distribution <> 'prior', feature, feature_level, class_label
    )
    FROM _bq_per_group(caller, '_bq_nb_ordered', group_by);
