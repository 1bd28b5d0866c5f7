-- Aggregates that compare scores or probabilities with true classes. Each holds one aggregate call, so it takes OVER.

-- Aggregate: evaluation.ranks(BOOLEAN, DOUBLE) -> STRUCT(roc_auc DOUBLE, average_precision DOUBLE)

-- is_positive as a BOOLEAN, or an error for a value such as 2, 0.3 or 'spam'.
CREATE OR REPLACE MACRO _bq_check_is_positive(caller, is_positive BOOLEAN) AS is_positive::BOOLEAN,
    (caller, is_positive) AS try_cast(_bq_check(
        caller, is_positive,
        is_positive IS NULL OR coalesce(
            try_cast(is_positive AS DOUBLE) IN (0, 1), try_cast(is_positive AS BOOLEAN) IS NOT NULL
        ),
        'is_positive must be a boolean, 0 or 1', 'Pass a comparison with the positive class, and then the score.'
    ) AS BOOLEAN);

-- probability as a DOUBLE; NULL for NaN.
CREATE OR REPLACE MACRO _bq_check_predicted_probability(caller, probability) AS
    CASE WHEN NOT isnan(probability::DOUBLE) THEN _bq_check(
        caller, probability, probability::DOUBLE BETWEEN 0 AND 1, 'a probability must be between 0 and 1'
    )::DOUBLE END;

-- The floor is the machine epsilon, as in scikit-learn, so that a probability of 0 costs 36 and not infinity.
CREATE OR REPLACE MACRO _bq_compute_log_loss(probability) AS -ln(greatest(probability, 2.220446049250313e-16));

-- The entry of a MAP from nb_predict for a label. Failing its text, a label matches by value: 1.0 and true match '1'.
CREATE OR REPLACE MACRO _bq_find_class_probability(label, probabilities) AS
    coalesce(
        probabilities[label::VARCHAR],
        list_filter(
            map_entries(probabilities::MAP(VARCHAR, DOUBLE)),
            lambda _entry: _bq_parse_level(_entry['key'], typeof(label), _bq_get_type_family(typeof(label)))
                = _bq_format_level(label)
        )[1]['value'],
        0
    );

-- A row's log loss; NULL if the row is skipped.
CREATE OR REPLACE MACRO _bq_compute_row_log_loss(label, probability DOUBLE) AS
    CASE WHEN label IS NOT NULL AND NOT isnan(probability) THEN _bq_compute_log_loss(abs(
        _bq_check_predicted_probability('log_loss', probability)
            - (NOT _bq_check_is_positive('log_loss', label))::DOUBLE
    )) END,
    (label, probabilities) AS CASE WHEN label IS NOT NULL AND probabilities IS NOT NULL THEN list_transform(
        [_bq_find_class_probability(label, probabilities)],
        lambda _probability: _bq_compute_log_loss(_bq_check(
            'log_loss', _probability, _probability BETWEEN 0 AND 1, 'a probability must be between 0 and 1'
        )::DOUBLE)
    )[1] END;

-- Returns the mean of -ln(p), where p is the probability given to the true class. Lower is better.
-- Call it as log_loss(is_positive, probability) for two classes, or with a label and a MAP from each class's text to
-- its probability, as from nb_predict. A class that the MAP lacks has p = 0, and p is floored at 2.2e-16.
-- Rows with a NULL or NaN are skipped.
-- Kind: aggregate
-- Returns: DOUBLE.
-- Example: WITH model AS (FROM nb_fit('iris', 'Species'))
--   SELECT log_loss(Species, probabilities) FROM nb_predict('iris', 'model')
CREATE OR REPLACE MACRO log_loss(label, probabilities) AS
    avg(_bq_compute_row_log_loss(label, probabilities));

-- Returns the Brier score, the mean of (score - is_positive)^2. score is a probability. Lower is better.
-- Rows with a NULL or NaN are skipped.
-- Kind: aggregate
-- Returns: DOUBLE.
-- Example: SELECT brier_score(arr_delay > 15, CASE WHEN dep_delay > 15 THEN 0.8 ELSE 0.1 END) FROM flights
CREATE OR REPLACE MACRO brier_score(is_positive, score) AS
    avg((
        _bq_check_predicted_probability('brier_score', score)
            - _bq_check_is_positive('brier_score', is_positive)::DOUBLE
    ) ^ 2);

-- Returns the area under the ROC curve: the probability that a random positive scores above a random negative.
-- A tie counts half. Rows with a NULL or NaN are skipped. A group's scores are held in memory.
-- Kind: aggregate
-- Returns: DOUBLE; NULL unless there are both positives and negatives.
-- Example: SELECT origin, roc_auc(arr_delay > 15, dep_delay) FROM flights GROUP BY origin ORDER BY origin
CREATE OR REPLACE MACRO roc_auc(is_positive, score) AS
    _bq_compute_auc(list(_bq_pack_scored_row('roc_auc', is_positive, score)));

CREATE OR REPLACE TEMP MACRO roc_auc(is_positive, score) AS
    _py_evaluation_ranks(_bq_check_is_positive('roc_auc', is_positive), score::DOUBLE)['roc_auc'];

-- Returns the average precision: the mean, over the positives, of the precision at each one's score.
-- It summarises the precision-recall curve, with no interpolation. Rows with a NULL or NaN are skipped. A group's
-- scores are held in memory.
-- Kind: aggregate
-- Returns: DOUBLE; NULL if there are no positives.
-- Example: SELECT origin, average_precision(arr_delay > 15, dep_delay) FROM flights GROUP BY origin ORDER BY origin
CREATE OR REPLACE MACRO average_precision(is_positive, score) AS
    _bq_compute_average_precision(list(_bq_pack_scored_row('average_precision', is_positive, score)));

CREATE OR REPLACE TEMP MACRO average_precision(is_positive, score) AS
    _py_evaluation_ranks(_bq_check_is_positive('average_precision', is_positive), score::DOUBLE)['average_precision'];
