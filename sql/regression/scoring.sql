-- The two implementations of a regression's predictions: a native kernel, and plain SQL for clients with no Python.
-- Each takes the names of the source's rows, the loaded model and the schema of _bq_predict_bind_regressions.
-- It returns the rows with _bq_linear, a STRUCT of the linear predictor, its bounds and a scoring.Status.
-- docs/methods/regression.md gives the formula.

-- Kernel: regression.model_format.pack_models -> BLOB

-- Scalar: regression.scoring.score_rows(BLOB, ANY) -> STRUCT(eta DOUBLE, lower DOUBLE, upper DOUBLE, status BIGINT)

-- A list of numbers after its length.
CREATE OR REPLACE MACRO _bq_predict_pack_list(numbers) AS list_prepend(coalesce(len(numbers), 0)::DOUBLE, numbers);

CREATE OR REPLACE MACRO _bq_predict_pack_program(program) AS
    list_prepend(2e0 * len(program), flatten(list_transform(
        program, lambda _step: [list_position(_bq_predict_list_operations(), _step['operation']), _step['stack'][1]]
    )));

-- Uses: _bq_user_columns
CREATE OR REPLACE MACRO _bq_predict_score_regression(source, model, source_schema) AS TABLE
    WITH
        _bq_predict_packed AS MATERIALIZED (
            SELECT _bq_key AS _bq_model_key, _bq_is_binomial, _bq_is_poisson, _bq_modelled_class, _bq_other_class,
                len(_bq_factors) > 0 AS _bq_needs_levels,
                _py_regression_model_format_pack_models(list_concat(
                    [len(_bq_terms), len(_bq_factors)]::DOUBLE[],
                    _bq_predict_pack_list(_bq_numbers),
                    flatten(list_transform(
                        _bq_factors, lambda _factor: list_prepend(_factor['index']::DOUBLE,
                            _bq_predict_pack_list(_factor['codes']))
                    )),
                    _bq_predict_pack_program(_bq_offset),
                    flatten(list_transform(_bq_terms, lambda _term: list_concat(
                        [_term['coefficient'], _term['lower'], _term['upper']],
                        _bq_predict_pack_list(flatten(_term['levels'])),
                        _bq_predict_pack_program(_term['program']),
                        _bq_predict_pack_list(_term['root'])
                    ))),
                    flatten(list_transform(_bq_terms, lambda _term: _term['dependence']))
                )) AS _bq_regression
            FROM _bq_predict_bind_regressions(model, source_schema)
        )
    SELECT *, _py_regression_scoring_score_rows(
        _bq_regression, struct_pack(UNPACK(_bq_predict_encode(COLUMNS(_bq_user_columns()), _bq_needs_levels)))
    ) AS _bq_linear
    FROM query_table(source)
    LEFT JOIN _bq_predict_packed ON _bq_regression_is_ungrouped(_bq_key) OR _bq_key IS NOT DISTINCT FROM _bq_model_key;

-- The stack after a step of a program, for a row's encoded values. NULL stands for a value outside a domain.
CREATE OR REPLACE MACRO _bq_predict_apply_step(stack, step, encoded) AS
    CASE
        WHEN step['operation'] = 'column' THEN list_prepend(encoded[step['stack'][1]::BIGINT], stack)
        WHEN step['operation'] = 'number' THEN list_prepend(step['stack'][1], stack)
        WHEN len(step['operation']) = 1 THEN list_prepend(CASE step['operation']
            WHEN '+' THEN stack[2] + stack[1]
            WHEN '-' THEN stack[2] - stack[1]
            WHEN '*' THEN stack[2] * stack[1]
            WHEN '/' THEN stack[2] / nullif(stack[1], 0)
            ELSE CASE WHEN stack[2] <> 0 OR stack[1] >= 0 THEN power(stack[2], stack[1]) END
        END, stack[3:])
        ELSE list_prepend(CASE step['operation']
            WHEN 'neg' THEN -stack[1]
            WHEN 'exp' THEN exp(stack[1])
            WHEN 'abs' THEN abs(stack[1])
            WHEN 'sqrt' THEN sqrt(CASE WHEN stack[1] >= 0 THEN stack[1] END)
            ELSE ln(nullif(greatest(CASE step['operation']
                WHEN 'log1p' THEN 1 + stack[1] WHEN 'logit' THEN stack[1] / nullif(1 - stack[1], 0) ELSE stack[1]
            END, 0), 0)) / CASE step['operation'] WHEN 'log2' THEN ln(2e0) WHEN 'log10' THEN ln(10e0) ELSE 1 END
        END, stack[2:])
    END;

-- The value of a program; that of an empty one is initial.
CREATE OR REPLACE MACRO _bq_predict_run_program(program, encoded, initial) AS
    list_reduce(
        list_prepend({'operation': '', 'stack': [initial::DOUBLE]}, program),
        lambda _state, _step: {'operation': '', 'stack': _bq_predict_apply_step(_state['stack'], _step, encoded)}
    )['stack'][1];

-- A join copies a list for each row, but not a string. So the model's two matrices are passed as text, and a row parses
-- only the parts that it uses.
-- Uses: _bq_user_columns
CREATE OR REPLACE MACRO _bq_predict_score_in_sql(source, model, source_schema) AS TABLE
    WITH
        _bq_predict_bound AS MATERIALIZED (
            SELECT _bq_key AS _bq_model_key, * EXCLUDE (_bq_key, _bq_terms),
                list_transform(_bq_terms, lambda _term: {
                    'coefficient': _term['coefficient'], 'lower': _term['lower'], 'upper': _term['upper'],
                    'levels': _term['levels'], 'program': _term['program'], 'root': _term['root']::VARCHAR
                }) AS _bq_terms,
                list_filter(list_transform(_bq_terms, lambda _term: _term['dependence']::VARCHAR),
                    lambda _text: _text IS NOT NULL)
                    AS _bq_dependences
            FROM _bq_predict_bind_regressions(model, source_schema)
        ),
        _bq_predict_encoded AS (
            SELECT *, [UNPACK(_bq_predict_encode(COLUMNS(_bq_user_columns()),
                len(_bq_factors) > 0))]::DOUBLE[] AS _bq_encoded
            FROM query_table(source) LEFT JOIN _bq_predict_bound ON _bq_key IS NOT DISTINCT FROM _bq_model_key
        ),
        _bq_predict_evaluated AS (
            SELECT *, _bq_predict_run_program(_bq_offset, _bq_encoded, 0) AS _bq_offset_value,
                list_transform(_bq_terms, lambda _term: CASE
                    WHEN list_contains(
                        list_transform(_term['levels'], lambda _level: _bq_encoded[_level[1]::BIGINT] = _level[2]),
                            false
                    ) THEN 0
                    ELSE _bq_predict_run_program(_term['program'], _bq_encoded, 1)
                END) AS _bq_values
            FROM _bq_predict_encoded
        ),
        _bq_predict_used AS (
            SELECT *, list_filter(list_zip(_bq_values, _bq_terms), lambda _pair: _pair[1] <> 0) AS _bq_used
            FROM _bq_predict_evaluated
        ),
        _bq_predict_summed AS (
            SELECT *,
                list_reduce(
                    list_prepend(_bq_offset_value,
                        list_transform(_bq_used, lambda _pair: _pair[1] * _pair[2]['coefficient'])),
                    lambda _total, _part: _total + _part
                ) AS _bq_sum,
                CASE WHEN len(_bq_used) = 0 THEN [0e0] ELSE list_reduce(
                    list_transform(_bq_used, lambda _pair: list_transform(_pair[2]['root']::DOUBLE[],
                        lambda _root: _root * _pair[1])),
                    lambda _totals, _parts: list_transform(_totals, lambda _total, _index: _total + _parts[_index])
                ) END AS _bq_errors
            FROM _bq_predict_used
        ),
        _bq_predict_checked AS (
            SELECT *, sqrt(list_sum(list_transform(_bq_errors, lambda _error: _error * _error))) AS _bq_std_error,
                CASE
                    WHEN _bq_terms IS NULL THEN 1
                    WHEN list_contains(
                        list_transform(_bq_numbers, lambda _index: isfinite(_bq_encoded[_index::BIGINT]) IS TRUE), false
                    ) OR list_contains(list_transform(_bq_factors,
                        lambda _factor: _bq_encoded[_factor['index']] IS NULL), true)
                        THEN 2
                    WHEN list_contains(list_transform(
                        _bq_factors, lambda _factor: list_contains(_factor['codes'], _bq_encoded[_factor['index']])
                    ), false) THEN 3
                    WHEN list_contains(
                        list_transform(list_append(_bq_values, _bq_offset_value),
                            lambda _value: isfinite(_value) IS TRUE), false
                    ) THEN 4
                    WHEN isfinite(_bq_sum) IS NOT TRUE THEN 5
                    WHEN list_max(list_transform(_bq_dependences, lambda _text: abs(list_sum(
                        list_transform(_text::DOUBLE[], lambda _weight, _index: _weight * _bq_values[_index])
                    )))) > 1e-4 THEN 6
                    WHEN list_contains(list_transform(_bq_used, lambda _pair: _pair[2]['root'] IS NULL), true) THEN 7
                    ELSE 0
                END AS _bq_status
            FROM _bq_predict_summed
        )
    SELECT *,
        {
            'eta': CASE WHEN _bq_status IN (0, 7) THEN _bq_sum END,
            'lower': CASE WHEN _bq_status = 0 THEN _bq_sum - _bq_std_error * _bq_predict_find_critical(_bq_used, 1) END,
            'upper': CASE WHEN _bq_status = 0 THEN _bq_sum + _bq_std_error
                * _bq_predict_find_critical(_bq_used, -1) END,
            'status': _bq_status
        } AS _bq_linear
    FROM _bq_predict_checked;

-- The largest critical value among the used pairs of a value and a term: below the estimate if side is 1, above if -1.
CREATE OR REPLACE MACRO _bq_predict_find_critical(used, side) AS
    coalesce(list_max(list_transform(
        used, lambda _pair: CASE WHEN _pair[1] * side > 0 THEN _pair[2]['lower'] ELSE _pair[2]['upper'] END
    )), 0);
