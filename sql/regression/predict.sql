-- Scores rows with a regression or a forest.

-- The inverse link. The cap keeps a rate finite.
CREATE OR REPLACE MACRO _bq_predict_invert_link(is_binomial, is_poisson, eta) AS
    CASE
        WHEN is_binomial THEN 1 / (1 + exp(-eta))
        WHEN is_poisson THEN exp(CASE WHEN eta > 700 THEN 700 ELSE eta END)
        ELSE eta
    END;

-- The note for each scoring.Status.
CREATE OR REPLACE MACRO _bq_predict_describe_status(status) AS
    CASE status
        WHEN 1 THEN 'the model has no fit for this group'
        WHEN 2 THEN 'a column that the model uses is NULL or not finite'
        WHEN 3 THEN 'a level that the fit did not see'
        WHEN 4 THEN 'outside the domain of a formula function'
        WHEN 5 THEN 'needs a term that has no estimate; the model''s note says why'
        WHEN 6 THEN 'not estimable: terms that were collinear in the fit are not so in this row'
        WHEN 7 THEN 'no interval: needs a term that has no standard error; the model''s note says why'
    END;

-- The rows of scored, with the columns that blb_predict adds. DuckDB computes only those that a query reads.
CREATE OR REPLACE MACRO _bq_predict_add_columns(scored) AS TABLE
    SELECT *,
        _bq_predict_invert_link(_bq_is_binomial, _bq_is_poisson, _bq_linear['eta']) AS _bq_estimate,
        _bq_predict_invert_link(_bq_is_binomial, _bq_is_poisson, _bq_linear['lower']) AS _bq_lower,
        _bq_predict_invert_link(_bq_is_binomial, _bq_is_poisson, _bq_linear['upper']) AS _bq_upper,
        CASE WHEN _bq_log_odds > 0 THEN _bq_modelled_class WHEN _bq_log_odds <= 0 THEN _bq_other_class END
            AS _bq_predicted,
        1 / (1 + exp(-abs(_bq_log_odds))) AS _bq_predicted_probability,
        CASE WHEN _bq_log_odds IS NOT NULL THEN map(
            [_bq_other_class, _bq_modelled_class], [1 / (1 + exp(_bq_log_odds)), 1 / (1 + exp(-_bq_log_odds))]
        ) END AS _bq_probabilities,
        NULL::MAP(VARCHAR, STRUCT(lower DOUBLE, upper DOUBLE)) AS _bq_intervals,
        _bq_predict_describe_status(_bq_linear['status']) AS _bq_note
    FROM (SELECT *, CASE WHEN _bq_is_binomial THEN _bq_linear['eta'] END AS _bq_log_odds FROM query_table(scored));

-- The same columns for a forest. The arguments are those of the regression's scorers.
CREATE OR REPLACE MACRO _bq_predict_score_forest(source, model, source_schema) AS TABLE
    SELECT *, _bq_vote['estimate'] AS _bq_estimate, _bq_vote['lower'] AS _bq_lower, _bq_vote['upper'] AS _bq_upper,
        _bq_vote['predicted'] AS _bq_predicted, _bq_vote['predicted_probability'] AS _bq_predicted_probability,
        _bq_vote['probabilities'] AS _bq_probabilities, _bq_vote['intervals'] AS _bq_intervals,
        CASE WHEN _bq_forest IS NULL THEN _bq_predict_describe_status(1) ELSE _bq_vote['note'] END AS _bq_note
    FROM (
        SELECT _bq_data.*, _bq_forest,
            _bq_forest_score(_bq_forest, struct_pack(UNPACK(_bq_predict_encode(COLUMNS(_bq_user_columns()), true))))
                AS _bq_vote
        FROM query_table(source) AS _bq_data
        LEFT JOIN _bq_forest_pack(model, source_schema, (SELECT _bq_requested_level FROM query_table(source_schema)))
            AS _bq_packed ON _bq_data._bq_key IS NOT DISTINCT FROM _bq_packed._bq_key
    );

-- The name of the macro that scores this kind of model in this client. A cursor has the kernels, but no TEMP macros.
-- Uses: _bq_predict_score_in_sql
CREATE OR REPLACE MACRO _bq_predict_get_scorer(kind) AS
    CASE
        WHEN NOT pg_ts_parser_is_visible(-1) THEN '_bq_predict_score_' || kind
        WHEN kind = 'regression' THEN '_bq_predict_score_in_sql'
        ELSE error('blb_predict: a forest needs Python. Use bayesql shell or bayesql run, or store its predictions.')
    END;

-- Uses: _bq_predict_score_regression, _bq_predict_score_forest
CREATE OR REPLACE TEMP MACRO _bq_predict_get_scorer(kind) AS '_bq_predict_score_' || kind;

-- One of two relations; the other is not even planned. query() cannot see a model's columns, but an overload can see
-- the type of marker: it has a second field if the model has a forest's columns.
CREATE OR REPLACE MACRO _bq_predict_choose_result(marker STRUCT(_bq_marker BOOLEAN), regression,
    forest) AS TABLE (FROM query_table(regression)),
    (marker, regression, forest) AS TABLE (FROM query_table(forest));

-- true, or an error if the relation named model is empty.
CREATE OR REPLACE MACRO _bq_predict_has_rows(model) AS (
    SELECT CASE WHEN count(*) > 0 THEN true ELSE error(
        'blb_predict: model must have rows; got an empty table. Fit it to a source that has some.'
    ) END FROM query_table(model)
);

-- The expected value or probability of each row under a model from blb_lm, blb_glm or blb_forest, with an interval.
-- The interval is a confidence interval for the mean or the probability, not a range for one new response.
-- Pass the group_by that the model was fitted with. level is the model's own unless given. A forest needs Python.
-- A row that cannot be scored is kept, with NULLs and a note: its group has no model, a column that the model uses is
-- NULL, or a regression has not seen its level, or its data say nothing of that combination of values.
-- As after any join, the rows may come in another order.
-- Returns: the source's rows, plus estimate, lower and upper. Classifiers add predicted (text), predicted_probability
--   and probabilities, a MAP by class; their estimate is the probability of the modelled class or, with more than two,
--   of the predicted one. Forests add intervals, a MAP from class to lower and upper. What does not apply is NULL.
--   note comes last.
-- Example: WITH model AS (FROM blb_lm('trees', 'Volume ~ Girth'))
--   SELECT Girth, Volume, estimate, lower, upper FROM blb_predict('trees', 'model') ORDER BY Girth, Volume LIMIT 5
CREATE OR REPLACE MACRO blb_predict(source, model, group_by := [], level := NULL, prefix := '') AS TABLE
    WITH
        _bq_predict_rows AS NOT MATERIALIZED (FROM query(_bq_rows_sql('blb_predict', source, group_by))),
        _bq_predict_regression AS MATERIALIZED (
            FROM query(_bq_regression_build_model_query('blb_predict', model, group_by, source))
        ),
        _bq_predict_forest AS MATERIALIZED (
            FROM query(_bq_build_model_query(
                'blb_predict', model, group_by, 'blb_forest', 2,
                list_concat(_bq_regression_list_columns()[:3], _bq_forest_columns()), _bq_forest_is_complete(), source
            ))
        ),
        _bq_predict_schema AS MATERIALIZED (
            SELECT [UNPACK(alias(COLUMNS(_bq_user_columns())))] AS _bq_names,
                [UNPACK(typeof(COLUMNS(_bq_user_columns())))] AS _bq_types,
                CASE WHEN level IS NOT NULL THEN _bq_check_level('blb_predict', level) END AS _bq_requested_level
            FROM range(1) AS _bq_one(_bq_one) LEFT JOIN (FROM _bq_predict_rows LIMIT 0) ON true
        ),
        _bq_predict_linear AS (
            FROM query('FROM ' || _bq_predict_get_scorer('regression')
                || '(''_bq_predict_rows'', ''_bq_predict_regression'', ''_bq_predict_schema'')')
        ),
        _bq_predict_by_regression AS (
            FROM _bq_predict_add_columns('_bq_predict_linear') WHERE _bq_predict_has_rows('_bq_predict_regression')
        ),
        _bq_predict_by_forest AS (
            FROM query('FROM ' || _bq_predict_get_scorer('forest')
                || '(''_bq_predict_rows'', ''_bq_predict_forest'', ''_bq_predict_schema'')')
            WHERE _bq_predict_has_rows('_bq_predict_forest')
        ),
        _bq_predict_result AS (
            FROM _bq_predict_choose_result(
                (SELECT struct_pack(UNPACK(COLUMNS('^(_bq_marker|split_feature)$')))
                    FROM (SELECT true AS _bq_marker, * FROM query_table(model))),
                '_bq_predict_by_regression', '_bq_predict_by_forest'
            )
        )
    FROM _bq_per_row(
        'blb_predict', '_bq_predict_result',
        ['estimate', 'lower', 'upper', 'predicted', 'predicted_probability', 'probabilities', 'intervals', 'note'],
            prefix,
        [
            '_bq_estimate', '_bq_lower', '_bq_upper', '_bq_predicted', '_bq_predicted_probability', '_bq_probabilities',
            '_bq_intervals', '_bq_note'
        ]
    );
