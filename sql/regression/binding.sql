-- Binds a loaded model to the rows that blb_predict scores. The columns that a model needs are unknown when the query
-- is planned, so each row is encoded whole, as DOUBLEs, and the model refers to its columns by index.

-- A level's text as a number. Different texts collide with probability 2^-53.
CREATE OR REPLACE MACRO _bq_predict_encode_level(text) AS
    CASE WHEN text IS NOT NULL THEN (hash(text) >> 11)::DOUBLE END;

-- A number or a boolean as it is, and any other value as its level's code if needs_levels.
CREATE OR REPLACE MACRO _bq_predict_encode(value, needs_levels) AS
    CASE
        WHEN _bq_is_number(typeof(value)) OR typeof(value) = 'BOOLEAN' THEN TRY_CAST(value AS DOUBLE)
        WHEN needs_levels THEN _bq_predict_encode_level(_bq_format_level(value))
    END;

-- What _bq_predict_encode gives for a stored level of the column called name, or an error if the types cannot match.
CREATE OR REPLACE MACRO _bq_predict_encode_model_level(name, level, fitted_type, source_type) AS
    list_transform([_bq_convert_level('blb_predict', name, level, fitted_type, source_type)], lambda _text: CASE
        WHEN NOT (_bq_is_number(source_type) OR source_type = 'BOOLEAN') THEN _bq_predict_encode_level(_text)
        WHEN _text IN ('false', 'true') THEN (_text = 'true')::DOUBLE
        WHEN source_type = 'FLOAT' THEN TRY_CAST(_text AS FLOAT)::DOUBLE
        WHEN source_type <> 'DOUBLE' AND abs(TRY_CAST(_text AS DOUBLE)) >= 9007199254740992 THEN error(
            'blb_predict: a numeric level must be under 2^53; got ' || _text || ' in ' || name
                || '. Fit and score it as text.'
        )
        ELSE TRY_CAST(_text AS DOUBLE)
    END)[1];

-- The index, from 1, of the column called name among names.
CREATE OR REPLACE MACRO _bq_predict_locate_column(name, names) AS
    coalesce(list_position(names, name), list_position(_bq_lower(names), lower(name)), _bq_raise(
        'blb_predict: the source must have every column that the model uses; it lacks ' || name
        || '. The nearest name is ' || _bq_find_nearest(name, names) || '.'
    ));

-- The operations of a program, in the order of scoring.Operation.
CREATE OR REPLACE MACRO _bq_predict_list_operations() AS
    ['column', 'number', '+', '-', '*', '/', '^', 'neg', 'log', 'log2', 'log10', 'log1p', 'sqrt', 'exp', 'abs',
        'logit'];

-- A step of a program, for a token of an expression. The stack holds its operand: a column's index, or a number.
CREATE OR REPLACE MACRO _bq_predict_bind_token(token, names, types) AS
    CASE
        WHEN starts_with(token, '$') THEN {'operation': 'column', 'stack': list_transform(
            [_bq_predict_locate_column(token[2:], names)],
            lambda _index: CASE WHEN _bq_is_number(types[_index]) OR types[_index] = 'BOOLEAN' THEN _index::DOUBLE
                ELSE error(
                'blb_predict: ' || token[2:] || ' must be a number, as it was in the fit; got ' || types[_index]
                || '. Cast it in a view or CTE.'
            ) END
        )}
        WHEN list_contains(_bq_predict_list_operations()[3:], token) THEN {'operation': token, 'stack': [0e0]}
        ELSE {'operation': 'number', 'stack': [token::DOUBLE]}
    END;

-- For each group of a regression, _bq_key, its family and classes, and:
--   _bq_numbers   the indices of the columns that must be finite
--   _bq_factors   each factor's column index, and the sorted codes of its levels
--   _bq_offset    a program: a list of the steps above
--   _bq_terms     in order: coefficient, critical values, levels (column index and code), program, root, dependence
-- source_schema has one row: _bq_names and _bq_types of the source's columns, and _bq_requested_level, or NULL for the
-- model's.
CREATE OR REPLACE MACRO _bq_predict_bind_regressions(model, source_schema) AS TABLE
    WITH
        _bq_bind_known AS (
            SELECT _bq_key, _bq_name, any_value(_bq_type) AS _bq_type, unnest(any_value(_bq_known)) AS _bq_text
            FROM (
                SELECT _bq_key, unnest(factors) AS _bq_name, unnest(factor_types) AS _bq_type,
                    unnest(known_levels) AS _bq_known
                FROM query_table(model)
            )
            GROUP BY _bq_key, _bq_name
        ),
        _bq_bind_codes AS (
            SELECT _bq_key, _bq_name, _bq_index, _bq_text,
                _bq_predict_encode_model_level(_bq_name, _bq_text, _bq_type, _bq_source_type) AS _bq_code
            FROM (
                SELECT *, _bq_predict_locate_column(_bq_name, _bq_names) AS _bq_index,
                    _bq_types[_bq_index] AS _bq_source_type
                FROM _bq_bind_known, query_table(source_schema)
            )
        ),
        _bq_bind_factors AS (
            SELECT _bq_key, list(_bq_name) AS _bq_factor_names, list(_bq_levels) AS _bq_factor_levels
            FROM (
                SELECT _bq_key, _bq_name,
                    {'index': _bq_index, 'texts': list(_bq_text),
                        'codes': list(coalesce(_bq_code, 'nan'))} AS _bq_levels
                FROM _bq_bind_codes GROUP BY _bq_key, _bq_name, _bq_index
            )
            GROUP BY _bq_key
        ),
        _bq_bind_terms AS (
            SELECT _bq_model._bq_key, family, modelled_class, other_class, position, coefficient, covariance_root,
                dependence, lower_stretch, upper_stretch,
                _bq_factor_levels, _bq_student_t_quantile((1 + coalesce(_bq_requested_level, level)) / 2,
                    df) AS _bq_quantile,
                -- Skewness stretches a margin in proportion to the normal quantile, here by Polya's approximation.
                sqrt(ln(1 - coalesce(_bq_requested_level, level) ^ 2) / ln(1 - level ^ 2)) AS _bq_exponent,
                list_transform(
                    list_transform(list_zip(factors, levels), lambda _pair: {
                        'factor': _bq_factor_levels[list_position(_bq_factor_names, _pair[1])], 'text': _pair[2]
                    }),
                    lambda _level: [
                        _level['factor']['index'],
                        coalesce(_level['factor']['codes'][list_position(_level['factor']['texts'], _level['text'])],
                            'nan')
                    ]::DOUBLE[]
                ) AS _bq_levels,
                list_transform(
                    list_concat(number_expression, offset_expression),
                        lambda _token: _bq_predict_bind_token(_token, _bq_names, _bq_types)
                ) AS _bq_programs,
                len(number_expression) AS _bq_length
            FROM query_table(model) AS _bq_model CROSS JOIN query_table(source_schema)
            LEFT JOIN _bq_bind_factors ON _bq_model._bq_key IS NOT DISTINCT FROM _bq_bind_factors._bq_key
            WHERE position IS NOT NULL
        )
    SELECT _bq_key, bool_or(family = 'binomial') AS _bq_is_binomial, bool_or(family = 'poisson') AS _bq_is_poisson,
        any_value(modelled_class) AS _bq_modelled_class, any_value(other_class) AS _bq_other_class,
        list_distinct(list_transform(
            list_filter(flatten(list(_bq_programs)), lambda _step: _step['operation'] = 'column'),
                lambda _step: _step['stack'][1]
        )) AS _bq_numbers,
        list_transform(coalesce(any_value(_bq_factor_levels), []), lambda _factor: {
            'index': _factor['index'], 'codes': list_sort(_factor['codes'], 'ASC')
        }) AS _bq_factors,
        any_value(_bq_programs[_bq_length + 1:]) AS _bq_offset,
        list({
            'coefficient': coefficient,
            'lower': coalesce(_bq_quantile * lower_stretch ^ _bq_exponent, 0),
            'upper': coalesce(_bq_quantile * upper_stretch ^ _bq_exponent, 0),
            'levels': _bq_levels,
            'program': _bq_programs[:_bq_length],
            'root': covariance_root,
            'dependence': dependence
        } ORDER BY position) AS _bq_terms
    FROM _bq_bind_terms GROUP BY _bq_key;
