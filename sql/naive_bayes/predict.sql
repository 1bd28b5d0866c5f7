-- SQL for the columns predicted, predicted_probability and probabilities, over the rows of _bq_nb_classify_rows.
-- Uses: _bq_nb_build_class_map
CREATE OR REPLACE MACRO _bq_nb_list_prediction_formulas() AS [
    '_bq_classes.labels[_bq_class_offset + _bq_result.best]',
    '_bq_result.highest',
    '_bq_nb_build_class_map(_bq_classes.names, _bq_class_offset, _bq_result.probabilities)'
];

-- Classifies each row with a model from nb_fit.
-- Features are found by name, and levels by value. A NULL, and a level or word that the model has not seen, are
-- skipped. A tie goes to the class that sorts first. A grouped model needs the same group_by; a row whose group has no
-- model gets NULLs.
-- Returns: the rows, plus predicted (of the label's type), predicted_probability, and probabilities, a MAP from each
--   class's text to its probability. A risk score is probabilities['true'].
-- Example: WITH model AS (FROM nb_fit('iris', 'Species'))
--   SELECT Species, predicted, count(*) AS n FROM nb_predict('iris', 'model') GROUP BY ALL ORDER BY ALL
CREATE OR REPLACE MACRO nb_predict(source, model, group_by := [], prefix := '') AS TABLE
    WITH _bq_nb_input AS NOT MATERIALIZED (FROM query(_bq_rows_sql('nb_predict', source, group_by))),
    _bq_nb_model AS (FROM query(_bq_nb_build_model_query('nb_predict', model, group_by, '_bq_nb_input'))),
    _bq_nb_matched AS MATERIALIZED (FROM _bq_nb_match_terms('nb_predict', '_bq_nb_input', '_bq_nb_model')),
    _bq_nb_classified AS (FROM _bq_nb_classify_rows('_bq_nb_input', '_bq_nb_matched', len(group_by) > 0))
    FROM _bq_per_row(
        'nb_predict', '_bq_nb_classified', ['predicted', 'predicted_probability', 'probabilities'], prefix,
        _bq_nb_list_prediction_formulas()
    );
