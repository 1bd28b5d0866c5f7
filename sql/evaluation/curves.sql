-- Curves that turn a score into a decision: where to set the threshold, and whether probabilities can be trusted.

-- SQL that selects _bq_key, _bq_is_positive, _bq_score and _bq_cluster from the rows that have no NULL or NaN.
-- Uses: _bq_check_is_positive
CREATE OR REPLACE MACRO _bq_build_scored_query(caller, source, is_positive, score, group_by, cluster := NULL) AS
    'SELECT _bq_key, _bq_check_is_positive(' || _bq_literal(caller) || ', _bq_label) AS _bq_is_positive, '
    || '_bq_value::DOUBLE AS _bq_score, _bq_cluster FROM (' || _bq_rows_sql(caller, source, group_by, MAP {
        'label': _bq_check_column_name(caller, 'is_positive', is_positive),
        'value': _bq_check_column_name(caller, 'score', score),
        'cluster': cluster
    }) || ') WHERE _bq_label IS NOT NULL AND NOT isnan(_bq_value::DOUBLE)'
    || CASE WHEN cluster IS NULL THEN '' ELSE ' AND _bq_cluster IS NOT NULL' END;

-- For each group and distinct score of the CTE named scored, in order: _bq_key, threshold, true_positives,
-- false_positives, and the group's numbers of positives and negatives.
CREATE OR REPLACE MACRO _bq_count_by_threshold(scored) AS TABLE
    WITH _bq_counts AS MATERIALIZED (
        SELECT
            _bq_key, _bq_score AS threshold, count(CASE WHEN _bq_is_positive THEN 1 END) AS positives,
            count(*) - positives AS negatives
        FROM query_table(scored) GROUP BY _bq_key, _bq_score
    )
    SELECT c.*, positives, negatives
    FROM (
        SELECT
            _bq_key, threshold, (sum(positives) OVER higher)::BIGINT AS true_positives,
            (sum(negatives) OVER higher)::BIGINT AS false_positives
        FROM _bq_counts
        WINDOW higher AS (PARTITION BY _bq_key ORDER BY threshold DESC ROWS UNBOUNDED PRECEDING)
    ) AS c
    JOIN (
        SELECT _bq_key, sum(positives)::BIGINT AS positives, sum(negatives)::BIGINT AS negatives
        FROM _bq_counts GROUP BY _bq_key
    ) AS totals ON c._bq_key IS NOT DISTINCT FROM totals._bq_key
    ORDER BY c._bq_key, threshold DESC;

-- Aggregate: evaluation.thresholds(BOOLEAN, DOUBLE) -> STRUCT(
--   threshold DOUBLE, true_positives BIGINT, false_positives BIGINT)[]

CREATE OR REPLACE TEMP MACRO _bq_count_by_threshold(scored) AS TABLE
    SELECT _bq_key, unnest(points, recursive := true), positives, negatives
    FROM (
        SELECT *, points[-1]['true_positives'] AS positives, points[-1]['false_positives'] AS negatives
        FROM (
            SELECT _bq_key, _py_evaluation_thresholds(_bq_is_positive, _bq_score) AS points
            FROM query_table(scored) GROUP BY _bq_key
        )
    );

-- Returns the confusion counts and rates at every threshold: the ROC curve and the precision-recall curve.
-- A row is predicted positive if its score is at least the threshold. is_positive and score name columns. Rows with a
-- NULL or NaN are skipped.
-- Returns: a row for each distinct score, highest first within a group: the keys, threshold, precision, recall (NULL
--   with no positives), false_positive_rate (NULL with no negatives), f1, true_positives, false_positives,
--   false_negatives, true_negatives.
-- Example: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay FROM flights)
--   FROM threshold_curve('scored', 'late', 'dep_delay') ORDER BY f1 DESC LIMIT 3
CREATE OR REPLACE MACRO threshold_curve(source, is_positive, score, group_by := []) AS TABLE
    WITH _bq_scored AS (FROM query(_bq_build_scored_query('threshold_curve', source, is_positive, score, group_by))),
    _bq_curve AS (
        SELECT
            _bq_key, threshold,
            true_positives / (true_positives + false_positives) AS "precision",
            true_positives / nullif(positives, 0) AS recall,
            false_positives / nullif(negatives, 0) AS false_positive_rate,
            2 * true_positives / (true_positives + false_positives + positives) AS f1,
            true_positives, false_positives,
            positives - true_positives AS false_negatives, negatives - false_positives AS true_negatives
        FROM _bq_count_by_threshold('_bq_scored')
    )
    FROM _bq_per_group('threshold_curve', '_bq_curve', group_by);

-- The bin of probability among bin_count of equal width, from 1. Bin i includes its upper edge, i * (1 / bin_count).
CREATE OR REPLACE MACRO _bq_find_uniform_bin(probability, bin_count) AS
    least(greatest(
        round(probability * bin_count) + (probability > round(probability * bin_count) * (1 / bin_count))::INTEGER, 1
    ), bin_count)::INTEGER;

-- The rows of the CTE named scored, with _bq_bin.
CREATE OR REPLACE MACRO _bq_assign_bins(scored, bin_count, strategy) AS TABLE
    WITH _bq_uniform AS (SELECT *, _bq_find_uniform_bin(_bq_score, bin_count) AS _bq_bin FROM query_table(scored)),
    _bq_quantile AS (
        SELECT s.*, 1 + len(list_filter(edges, lambda _edge: _edge < _bq_score))::INTEGER AS _bq_bin
        FROM query_table(scored) AS s
        JOIN (
            SELECT _bq_key, quantile_cont(
                _bq_score, list_transform(range(1, bin_count + 1), lambda _index: _index / bin_count)
            ) AS edges
            FROM query_table(scored) GROUP BY _bq_key
        ) AS e ON s._bq_key IS NOT DISTINCT FROM e._bq_key
    )
    FROM query_table('_bq_' || strategy);

-- Returns the observed rate of positives in each bin of predicted probability, with an interval.
-- A score is calibrated where mean_score lies between lower and upper. Use scores of rows that the model was not
-- fitted to, such as those of nb_cross_predict. strategy is 'uniform', for bins of equal width, or 'quantile', for bins
-- of equal count. cluster names a column whose rows are not independent, such as a user. Rows with a NULL or NaN are
-- skipped. The interval is Clopper and Pearson's.
-- Returns: a row for each bin that has rows: the keys, bin (from 1), mean_score, n, estimate, lower, upper.
-- Example: WITH scored AS (SELECT arr_delay > 15 AS late, 1 / (1 + exp(2 - 0.1 * dep_delay)) AS risk FROM flights)
--   FROM calibration_curve('scored', 'late', 'risk', bins := 5)
CREATE OR REPLACE MACRO calibration_curve(
    source, is_positive, score, bins := 10, strategy := 'uniform', cluster := NULL, level := 0.95, group_by := []
) AS TABLE
    WITH _bq_scored AS NOT MATERIALIZED (
        SELECT * REPLACE (_bq_check_predicted_probability('calibration_curve', _bq_score) AS _bq_score)
        FROM query(_bq_build_scored_query('calibration_curve', source, is_positive, score, group_by, cluster))
    ),
    _bq_clusters AS MATERIALIZED (
        SELECT
            _bq_key, _bq_bin, count(*)::DOUBLE AS row_count, sum(_bq_is_positive::INTEGER)::DOUBLE AS positives,
            fsum(_bq_score) AS score_sum
        FROM _bq_assign_bins(
            '_bq_scored', _bq_check_integer('calibration_curve', 'bins', bins, 1, 1000),
            _bq_check_choice('calibration_curve', 'strategy', strategy, ['uniform', 'quantile'])
        )
        GROUP BY _bq_key, _bq_bin, _bq_cluster
    ),
    _bq_bins AS (
        SELECT
            _bq_key, _bq_bin, fsum(score_sum) / sum(row_count) AS mean_score, sum(row_count) AS n,
            sum(positives) / n AS rate, count(*) AS cluster_count, n ^ 2 / sum(row_count ^ 2) AS min_effective_n,
            sum(residual ^ 2) AS sum_squares,
            -- Satterthwaite's degrees of freedom of sum_squares. They are few if a few clusters hold the rare class.
            least(2 * sum_squares ^ 2 / (cluster_count * var_pop(residual ^ 2) + 1e-300), cluster_count - 1) AS df,
            (1 - _bq_check_level('calibration_curve', level)) / 2 AS tail
        FROM (
            SELECT *, positives - row_count * sum(positives) OVER bin / sum(row_count) OVER bin AS residual
            FROM _bq_clusters WINDOW bin AS (PARTITION BY _bq_key, _bq_bin)
        )
        GROUP BY _bq_key, _bq_bin
    ),
    -- Korn and Graubard's effective sample size, between that of identical and of independent rows in each cluster.
    _bq_effective AS MATERIALIZED (
        SELECT *, CASE
            WHEN cluster IS NULL THEN n
            WHEN cluster_count = 1 OR sum_squares = 0 THEN min_effective_n
            ELSE greatest(
                least(n, rate * (1 - rate) * n ^ 2 / sum_squares * (1 - 1 / cluster_count))
                    * (_bq_normal_quantile(tail) / _bq_student_t_quantile(tail, df)) ^ 2,
                min_effective_n
            )
        END AS effective_n
        FROM _bq_bins
    ),
    -- One call gives both bounds: the upper one is 1 minus the lower bound of the rate of negatives.
    _bq_curve AS (
        SELECT
            _bq_key, _bq_bin AS bin, mean_score, n::BIGINT AS n, rate AS estimate, bounds[1] AS lower,
            1 - bounds[2] AS upper
        FROM (
            SELECT *, list_transform([rate, 1 - rate], lambda _rate: CASE
                WHEN _rate = 0 THEN 0 ELSE _bq_beta_quantile(tail, _rate * effective_n, (1 - _rate) * effective_n + 1)
            END) AS bounds
            FROM _bq_effective
        )
        ORDER BY _bq_key, _bq_bin
    )
    FROM _bq_per_group('calibration_curve', '_bq_curve', group_by);
