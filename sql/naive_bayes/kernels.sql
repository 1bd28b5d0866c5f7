-- The forms of moments.sql and score.sql for a Python connection, which call native kernels.

-- Aggregate: naive_bayes.moments(DOUBLE, ANY) -> STRUCT(
--   feature_index BIGINT, n DOUBLE, mean DOUBLE, variance DOUBLE, has_negative BOOLEAN)[]

-- Scalar: naive_bayes.model.pack_models(ANY, BOOLEAN) -> BLOB

-- Scalar: naive_bayes.prediction.classify(BLOB, ANY, DOUBLE[]) -> STRUCT(
--   probabilities DOUBLE[], highest DOUBLE, best BIGINT)

-- Scalar: naive_bayes.prediction.build_class_map(VARCHAR[], BIGINT, DOUBLE[]) -> MAP(VARCHAR, DOUBLE)

-- Scalar: naive_bayes.explanation.compute_evidence(BLOB, ANY, DOUBLE[]) -> STRUCT(
--   log_prior DOUBLE[], columns BIGINT[], evidence DOUBLE[][])

-- Scalar: naive_bayes.explanation.explain(BLOB, ANY, DOUBLE[], VARCHAR[]) -> STRUCT(
--   best BIGINT, second BIGINT, prior_log_odds DOUBLE, contributions MAP(VARCHAR, DOUBLE),
--   word_log_odds STRUCT(log_odds DOUBLE, word_index BIGINT, column_index BIGINT)[])

-- A ROW of the features, in which a categorical one is not a DOUBLE. Its last field is ignored: it is there because
-- COLUMNS() must match some column.
CREATE OR REPLACE TEMP MACRO _bq_nb_build_number_column(layout) AS
    'row(' || _bq_comma_list(list_append(
        list_transform(layout['named'], lambda _entry: replace(
            coalesce(_bq_nb_get_number_templates()[_entry['distribution']], 'false'), '{}', _bq_column(_entry['name'])
        )),
        coalesce(
            'UNPACK(' || replace(
                _bq_nb_get_number_templates()[layout['rest']], '{}',
                'COLUMNS(' || _bq_nb_build_rest_star(layout, true) || ')'
            ) || ')',
            'false'
        )
    )) || ')';

CREATE OR REPLACE TEMP MACRO _bq_nb_build_moment_query(caller, relation, layout, weight) AS
    _bq_nb_build_class_query(caller, '_py_naive_bayes_moments(_bq_weight, _bq_numbers)');

-- A distribution's Kind in udfs/naive_bayes/model.py.
CREATE OR REPLACE MACRO _bq_nb_get_kind(distribution) AS
    list_position(['prior', 'gaussian', 'poisson', 'multinomial', 'bernoulli', 'categorical', 'text'], distribution);

-- The rows of _bq_nb_attach_model, whose _bq_group is the group's packed model. A join by key repeats a pointer to it,
-- where a cross join would copy it for every 2,048 rows.
CREATE OR REPLACE MACRO _bq_nb_attach_packed(relation, terms, is_grouped) AS TABLE
    WITH _bq_nb_packed AS (
        SELECT _bq_key, _py_naive_bayes_model_pack_models(
            list({
                'kind': _bq_nb_get_kind(distribution)::BIGINT, 'column_index': column_index, 'class_rank': class_rank,
                'code': code, 'base': base, 'slope': slope, 'center': center
            }),
            is_grouped
        ) AS _bq_group
        FROM query_table(terms) GROUP BY _bq_key
    ),
    _bq_nb_unshared AS (SELECT true AS _bq_is_packed)
    FROM _bq_nb_attach_model(relation, terms, '_bq_nb_packed', '_bq_nb_unshared', true, 'row({})');

CREATE OR REPLACE TEMP MACRO _bq_nb_classify_rows(relation, terms, is_grouped) AS TABLE
    SELECT *, _py_naive_bayes_prediction_classify(_bq_group, _bq_codes, flatten(_bq_word_codes)) AS _bq_result
    FROM _bq_nb_attach_packed(relation, terms, is_grouped);

CREATE OR REPLACE TEMP MACRO _bq_nb_build_class_map(names, class_offset, probabilities) AS
    _py_naive_bayes_prediction_build_class_map(names, class_offset, probabilities);

CREATE OR REPLACE TEMP MACRO _bq_nb_compute_evidence(relation, terms, is_grouped) AS TABLE
    SELECT *, _py_naive_bayes_explanation_compute_evidence(_bq_group, _bq_codes, flatten(_bq_word_codes)) AS _bq_result
    FROM _bq_nb_attach_packed(relation, terms, is_grouped);

CREATE OR REPLACE TEMP MACRO _bq_nb_explain_rows(relation, terms, is_grouped) AS TABLE
    SELECT
        *,
        _bq_result['best'] AS _bq_best, _bq_result['second'] AS _bq_second,
        _bq_result['prior_log_odds'] AS _bq_prior_log_odds, _bq_result['contributions'] AS _bq_contributions,
        _bq_result['word_log_odds'] AS _bq_word_log_odds
    FROM (
        SELECT *, _py_naive_bayes_explanation_explain(
            _bq_group, _bq_codes, flatten(_bq_word_codes), _bq_column_names
        ) AS _bq_result
        FROM _bq_nb_attach_packed(relation, terms, is_grouped)
    );
