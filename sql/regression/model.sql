-- Reads a stored regression. docs/methods/regression.md gives the format.

-- A column, for _bq_build_model_query, that regressions have from format first_version on. Earlier ones get fallback.
CREATE OR REPLACE MACRO _bq_regression_declare_column(name, type_name, first_version := 1, fallback := NULL) AS {
    'name': name,
    'type': type_name,
    'when': 'format_version >= ' || nullif(first_version, 1),
    'default': fallback::VARCHAR,
    'optional': name = 'dependence', -- release 0.1.0 did not have it
    'stored_as': name
};

-- The columns that predictions need. Forests have the first three too.
CREATE OR REPLACE MACRO _bq_regression_list_columns() AS [
    {'name': 'family', 'type': 'VARCHAR'},
    {'name': 'level', 'type': 'DOUBLE'},
    {'name': 'group_by', 'type': 'VARCHAR[]'},
    _bq_regression_declare_column('modelled_class', 'VARCHAR'),
    _bq_regression_declare_column('other_class', 'VARCHAR'),
    _bq_regression_declare_column('position', 'INTEGER'),
    _bq_regression_declare_column('coefficient', 'DOUBLE'),
    _bq_regression_declare_column('numbers', 'VARCHAR[]'),
    _bq_regression_declare_column('factors', 'VARCHAR[]'),
    _bq_regression_declare_column('levels', 'VARCHAR[]'),
    _bq_regression_declare_column('known_levels', 'VARCHAR[][]'),
    _bq_regression_declare_column('covariance_root', 'DOUBLE[]'),
    _bq_regression_declare_column('df', 'DOUBLE'),
    _bq_regression_declare_column('dependence', 'DOUBLE[]'),
    _bq_regression_declare_column(
        'number_expression', 'VARCHAR[]', 2,
        'flatten(list_transform(TRY(numbers::VARCHAR[]), lambda _name, _index: [''$'' || _name, ''*''][:least(_index, 2)]))'
    ),
    _bq_regression_declare_column('offset_expression', 'VARCHAR[]', 2, '[]'),
    _bq_regression_declare_column(
        'factor_types', 'VARCHAR[]', 2, 'list_transform(TRY(factors::VARCHAR[]), lambda _name: NULL::VARCHAR)'
    ),
    _bq_regression_declare_column('lower_stretch', 'DOUBLE', 2, '1'),
    _bq_regression_declare_column('upper_stretch', 'DOUBLE', 2, '1'),
    _bq_regression_declare_column('absorbed', 'VARCHAR[]', 2, '[]'),
    _bq_regression_declare_column('term_count', 'INTEGER', 2)
];

-- SQL for an aggregate over a group's rows: whether it has each of its terms once.
CREATE OR REPLACE MACRO _bq_regression_is_complete() AS
    'count(DISTINCT position) = count(position) AND len(list_distinct([count(position), max(position), max(term_count), '
    || 'min(len(covariance_root)), max(len(covariance_root)), min(len(dependence)), max(len(dependence))])) = 1';

-- SQL, for query(), that returns a model that can predict: _bq_key and the columns above, in the current format.
-- source is as in _bq_build_model_query.
-- Format 1 has no dependence for a collinear number, so a row that uses one cannot be checked, and gets no interval.
-- Uses: _bq_regression_check_predictable
CREATE OR REPLACE MACRO _bq_regression_build_model_query(caller, model, group_by, source := NULL) AS
    'SELECT * REPLACE (CASE WHEN df IS NOT NULL OR dependence IS NOT NULL THEN covariance_root END AS covariance_root) FROM ('
    || _bq_build_model_query(
        caller, model, group_by, 'blb_lm or blb_glm', 2, _bq_regression_list_columns(), _bq_regression_is_complete(),
            source
    )
    || ') WHERE _bq_regression_check_predictable(' || _bq_literal(caller) || ', absorbed)';

CREATE OR REPLACE MACRO _bq_regression_check_predictable(caller, absorbed) AS
    CASE WHEN len(absorbed) > 0 THEN error(
        caller || ': a model with absorbed effects cannot predict, because they are not stored and have no standard '
        || 'errors; got | ' || array_to_string(absorbed, ' + ') || '. Fit them as factors, or use them as group_by.'
    ) ELSE true END;

-- The goodness of fit of each group's model from blb_lm or blb_glm.
-- r_squared is 1 - deviance / null_deviance, which for blb_lm is the usual R squared: absorbed effects count as part of
-- the model, and without an intercept the null model is 0. deviance is the weighted residual sum of squares for blb_lm.
-- sigma is NULL for blb_glm. null_deviance is NULL for a binomial model with an offset.
-- Returns: one row for each group: the keys, n, r_squared, adjusted_r_squared, sigma, deviance, null_deviance, note.
-- Example: WITH model AS (FROM blb_lm('penguins', 'body_mass_g ~ flipper_length_mm', group_by := ['species']))
--   FROM regression_summary('model') ORDER BY species
CREATE OR REPLACE MACRO regression_summary(model) AS TABLE
    WITH
        _bq_summary_terms AS (
            FROM query(_bq_build_model_query(
                'regression_summary', model, NULL, 'blb_lm or blb_glm', 2,
                list_concat(_bq_regression_list_columns(), [
                    {'name': 'term', 'type': 'VARCHAR'}, {'name': 'estimate', 'type': 'DOUBLE'},
                    {'name': 'n', 'type': 'BIGINT'}, {'name': 'note', 'type': 'VARCHAR'},
                    _bq_regression_declare_column('deviance', 'DOUBLE', 2),
                    _bq_regression_declare_column('null_deviance', 'DOUBLE', 2),
                    _bq_regression_declare_column('residual_df', 'DOUBLE', 2)
                ], list_transform(
                    ['std_error', 'lower', 'upper', 'n_missing', 'response', 'covariance'],
                    lambda _unused: {'name': _unused, 'optional': true}
                )),
                is_complete := _bq_regression_is_complete()
            ))
        ),
        _bq_summary_groups AS (
            SELECT _bq_key, any_value(n) AS _bq_n, any_value(deviance) AS _bq_deviance,
                any_value(null_deviance) AS _bq_null_deviance, any_value(residual_df) AS _bq_residual_df,
                any_value(estimate) FILTER (position IS NULL) AS _bq_sigma,
                bool_or(len(absorbed) > 0 OR len(number_expression) + len(factors) = 0) AS _bq_has_constant,
                CASE
                    WHEN count(position) = 0 THEN any_value(note)
                    WHEN max(format_version) = 1
                        THEN 'format_version 1 does not store the deviance: fit the model again'
                    WHEN count(deviance) = 0 THEN any_value(note)
                    WHEN count(null_deviance) = 0 THEN 'no null deviance for a binomial model with an offset'
                    WHEN max(null_deviance) = 0 THEN 'the response is constant'
                    ELSE max(nullif(regexp_extract(note, '^separation|skipped \d.*'), ''))
                END AS _bq_note
            FROM _bq_summary_terms GROUP BY _bq_key
        )
    SELECT COLUMNS(* EXCLUDE (_bq_all)) FROM (
        SELECT unnest(_bq_key), _bq_n AS n, 1 - _bq_deviance / nullif(_bq_null_deviance, 0) AS r_squared,
            1 - _bq_deviance / nullif(_bq_null_deviance, 0) * (_bq_n - _bq_has_constant::INT)
                / nullif(_bq_residual_df, 0)
                AS adjusted_r_squared,
            _bq_sigma AS sigma, _bq_deviance AS deviance, _bq_null_deviance AS null_deviance, _bq_note AS note
        FROM _bq_summary_groups
    );
