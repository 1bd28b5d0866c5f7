-- Reads the columns that a formula names. Their types decide, when the query is planned, which of them are factors.

-- Kernel: regression.formula_sql.build_ctes -> VARCHAR

-- Kernel: regression.formula_sql.classify_formula -> VARCHAR

-- Kernel: regression.polynomials.compute_constants -> DOUBLE[]

-- A factor counts as 1, so a term's monomial is the product of its columns whatever their types.
CREATE OR REPLACE MACRO _bq_formula_number(value) AS
    CASE WHEN _bq_is_number(typeof(value)) THEN TRY_CAST(value AS DOUBLE) ELSE 1 END;

-- The value of a factor, and NULL for a number. Levels differ by their bytes: hash() would follow a collation.
CREATE OR REPLACE MACRO _bq_formula_level(value VARCHAR) AS value::VARCHAR COLLATE C,
    (value) AS CASE WHEN NOT _bq_is_number(typeof(value)) THEN value END;

-- A hash of a level of any type.
CREATE OR REPLACE MACRO _bq_formula_hash(value VARCHAR) AS hash(value::VARCHAR COLLATE C),
    (value) AS _bq_hash(value);

-- The non-negative BIGINT hash that identifies a cluster.
CREATE OR REPLACE MACRO _bq_formula_unit(cluster) AS (_bq_hash(cluster) >> 1)::BIGINT;

-- The DOUBLE value of the column called name, which is a weight or the argument of a function.
CREATE OR REPLACE MACRO _bq_formula_operand(caller, name, value) AS
    CASE WHEN _bq_is_number(typeof(value)) OR typeof(value) = 'BOOLEAN' THEN TRY_CAST(value AS DOUBLE)
        ELSE _bq_raise(caller || ': ' || name || ' must be a number; got a ' || typeof(value) || '. Cast it in a view.')
    END;

-- Whether the formula has a factor, from the type of _bq_typed_row. It folds to a constant when the query is planned.
CREATE OR REPLACE MACRO _bq_formula_has_factor(typed_row) AS regexp_matches(typeof(typed_row), 'BOOLEAN|VARCHAR|ENUM');

-- UNPACK(COLUMNS(...)) rejects this operator, but not a macro.
CREATE OR REPLACE MACRO _bq_formula_is_present(value) AS value IS NOT NULL;

CREATE OR REPLACE MACRO _bq_formula_find_unsupported_type(types) AS
    list_position(list_transform(
        types, lambda _type: _bq_is_number(_type) OR regexp_full_match(_type, '(?s)BOOLEAN|VARCHAR|ENUM\(.*\)')
    ), false);

-- value, or an error for a column that is neither a number nor a factor. One check of all the columns plans much
-- faster than one of each.
CREATE OR REPLACE MACRO _bq_formula_check_types(caller, names, types, value) AS
    CASE WHEN _bq_formula_find_unsupported_type(types) IS NULL THEN value ELSE _bq_raise(concat(
        caller, ': a formula takes numbers, text, booleans and enums; got ',
        names[_bq_formula_find_unsupported_type(types)], ', a ', types[_bq_formula_find_unsupported_type(types)],
        '. Leave it out, or convert it in a view: epoch(...) makes a time a number, and ::VARCHAR makes a factor.'
    )) END;

CREATE OR REPLACE MACRO _bq_formula_compute_constants(summary) AS _py_regression_polynomials_compute_constants(summary);

-- 'absorbed' if formula has |, 'polynomial' if it has an orthogonal poly(), and otherwise 'plain'.
CREATE OR REPLACE MACRO _bq_classify_formula(caller, formula) AS
    _py_regression_formula_sql_classify_formula(caller, formula::VARCHAR);

-- The names in a cluster argument, which is NULL, a name, or a list.
CREATE OR REPLACE MACRO _bq_formula_list_clusters(cluster) AS
    CASE WHEN typeof(cluster) = 'VARCHAR' THEN [cluster::VARCHAR] ELSE coalesce(cluster::VARCHAR[], []) END;

-- SQL, for query(), that defines two CTEs and then runs body. Each pass must read the source again, and only in text
-- does NOT MATERIALIZED survive the reopening of a file.
-- _bq_formula_schema has one row, _bq_schema: the arguments of formula_columns.resolve.
-- _bq_formula_rows has the source's rows as _bq_key, _bq_id, _bq_cluster, _bq_second_cluster and:
--   _bq_is_present   whether no column used is NULL, and the weight is not 0
--   _bq_complete     whether, besides, every function's argument is in its domain
--   _bq_typed_row    only for _bq_formula_has_factor
--   _bq_level_of...  the values of the columns used, NULL for numbers; _bq_level_hash is a hash of them
--   _bq_row_hash     a hash of the key or, with none, of the row's values
--   _bq_y            the response, or 1 if it is a factor; then _bq_offset and _bq_row_weight
--   _bq_z...         the monomials: 1, one for each term that is written out, then one for each column that "." matches
--   _bq_effect...    a hash of the level of each absorbed effect
--   _bq_constants    those of the group's orthogonal polynomials
-- Uses: _bq_formula_number, _bq_formula_level, _bq_formula_hash, _bq_formula_operand,
--   _bq_formula_is_present, _bq_formula_check_types, _bq_formula_compute_constants, _bq_user_columns
CREATE OR REPLACE MACRO _bq_build_formula_query(caller, source, formula, group_by, key, cluster, weight, body) AS
    _py_regression_formula_sql_build_ctes({
        'caller': caller,
        'formula': formula::VARCHAR,
        'source': _bq_rows_sql(caller, source, group_by),
        'group_by': group_by::VARCHAR[],
        'key': key::VARCHAR,
        'clusters': _bq_formula_list_clusters(cluster),
        'weight': weight::VARCHAR
    }) || body;

-- SQL, for query(), that calls TOPIC_fit with these arguments and then those in more, as text. Beside the CTEs above
-- it sees TOPIC_data, which TOPIC_payload makes of the rows.
CREATE OR REPLACE MACRO _bq_build_formula_fit_query(caller, topic, source, formula, group_by, key, cluster, options,
    more) AS
    _bq_build_formula_query(caller, source, formula, group_by, key, cluster, NULL, concat(
        ', ', topic, '_data AS NOT MATERIALIZED (FROM ', topic, '_payload(''_bq_formula_rows'')) FROM ', topic, '_fit(',
        _bq_build_argument_list([caller, formula::VARCHAR]), ', ', _bq_build_text_list(group_by), ', ',
        _bq_build_argument_list([key::VARCHAR, _bq_formula_list_clusters(cluster)[1]]), ', ',
        _bq_literal(options::VARCHAR), '::', typeof(options), ', ', _bq_build_argument_list(more), ')'
    ));
