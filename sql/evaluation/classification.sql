-- Predicted classes against true ones.

-- SQL that counts the rows, as n, for each _bq_key, _bq_actual and _bq_predicted. Rows with a NULL are skipped.
CREATE OR REPLACE MACRO _bq_build_class_pair_query(caller, source, label, predicted, group_by) AS
    'SELECT _bq_key, _bq_actual, _bq_predicted, count(*) AS n FROM (' || _bq_rows_sql(caller, source, group_by, MAP {
        'actual': _bq_check_column_name(caller, 'label', label),
        'predicted': _bq_check_column_name(caller, 'predicted', predicted)
    }) || ') WHERE _bq_actual IS NOT NULL AND _bq_predicted IS NOT NULL GROUP BY ALL';

-- Returns the precision, recall and F1 of each class. Rows where either column is NULL are skipped.
-- Returns: a row for each class that is true or predicted: the keys, class, precision (NULL if it is never predicted),
--   recall (NULL if it is never true), f1, n (rows where it is true), n_predicted.
-- Example: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay > 15 AS predicted FROM flights)
--   FROM classification_report('scored', 'late', 'predicted')
CREATE OR REPLACE MACRO classification_report(source, label, predicted, group_by := []) AS TABLE
    WITH _bq_pairs AS MATERIALIZED (
        FROM query(_bq_build_class_pair_query('classification_report', source, label, predicted, group_by))
    ),
    -- A row for the true class of each pair, and one for its predicted class, in the type that holds both.
    _bq_counts AS (
        SELECT _bq_key, _bq_actual AS class, _bq_predicted AS other_class, n AS actual_count, 0 AS predicted_count
        FROM _bq_pairs
        UNION ALL
        SELECT _bq_key, _bq_predicted, _bq_actual, 0, n FROM _bq_pairs
    ),
    _bq_report AS (
        SELECT
            _bq_key, class,
            correct_count / nullif(n_predicted, 0) AS "precision",
            correct_count / nullif(n, 0) AS recall,
            2 * correct_count / (n + n_predicted) AS f1,
            n, n_predicted
        FROM (
            SELECT
                _bq_key, class, sum(actual_count)::BIGINT AS n, sum(predicted_count)::BIGINT AS n_predicted,
                sum(CASE WHEN class = other_class THEN actual_count ELSE 0 END) AS correct_count
            FROM _bq_counts GROUP BY _bq_key, class
        )
        ORDER BY _bq_key, class
    )
    FROM _bq_per_group('classification_report', '_bq_report', group_by);

-- Returns the number of rows for each pair of true and predicted class. Rows where either column is NULL are skipped.
-- A group can have at most 2,000 classes.
-- Returns: a row for each pair of a group's classes, zeros included: the keys, actual, predicted, n.
-- Example: WITH scored AS (SELECT arr_delay > 15 AS late, dep_delay > 15 AS predicted FROM flights)
--   FROM confusion_matrix('scored', 'late', 'predicted')
CREATE OR REPLACE MACRO confusion_matrix(source, label, predicted, group_by := []) AS TABLE
    WITH _bq_pairs AS MATERIALIZED (
        FROM query(_bq_build_class_pair_query('confusion_matrix', source, label, predicted, group_by))
    ),
    _bq_classes AS MATERIALIZED (
        FROM (SELECT _bq_key, _bq_actual AS class FROM _bq_pairs UNION SELECT _bq_key, _bq_predicted FROM _bq_pairs)
        QUALIFY _bq_check(
            'confusion_matrix', count(*) OVER (PARTITION BY _bq_key), count(*) OVER (PARTITION BY _bq_key) <= 2000,
            'there can be at most 2000 classes', 'Pass the predicted class, not its probability.'
        ) > 0
    ),
    _bq_matrix AS (
        SELECT a._bq_key, a.class AS actual, p.class AS "predicted", coalesce(pair.n, 0) AS n
        FROM _bq_classes AS a
        JOIN _bq_classes AS p ON a._bq_key IS NOT DISTINCT FROM p._bq_key
        LEFT JOIN _bq_pairs AS pair
            ON pair._bq_key IS NOT DISTINCT FROM a._bq_key AND pair._bq_actual = a.class
                AND pair._bq_predicted = p.class
        ORDER BY a._bq_key, a.class, p.class
    )
    FROM _bq_per_group('confusion_matrix', '_bq_matrix', group_by);
