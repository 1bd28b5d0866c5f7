-- Selects the feature columns, and encodes their values as numbers. `picked` and `rows` name CTEs of the caller.

-- Roles for _bq_rows_sql that must each have a column.
CREATE OR REPLACE MACRO _bq_features_check_roles(caller, roles) AS
    _bq_check(
        caller, roles::MAP(VARCHAR, VARCHAR), list_count(map_values(roles)) = cardinality(roles),
        'each of these needs the name of a column'
    );

-- The list features, or an error if it is empty or names a column in taken.
CREATE OR REPLACE MACRO _bq_features_check_listed(caller, features, taken) AS
    list_transform(
        _bq_check(
            caller, _bq_check_names(caller, 'features', features), (len(features) > 0) IS TRUE,
                'features must name a column'
        ),
        lambda _listed_feature: _bq_check(
            caller, _listed_feature,
            NOT list_contains(_bq_lower(taken), lower(_listed_feature)),
            'a column that has another role cannot be a feature', 'Take it out of features.'
        )
    );

-- The _bq_ columns of rows, then the features. With features NULL, those are all the columns not listed in taken.
CREATE OR REPLACE MACRO _bq_features_pick(caller, rows, features, taken) AS TABLE
    FROM query(
        'SELECT ' || CASE WHEN features IS NULL
            THEN '*' || coalesce(' EXCLUDE (' || list_aggregate(list_distinct(
                list_transform(taken::VARCHAR[], lambda _taken: _bq_identifier(_taken))
            ), 'string_agg', ', ') || ')', '')
            ELSE 'COLUMNS(''^_bq_''), ' || _bq_comma_list(list_transform(
                _bq_features_check_listed(caller, features, taken), lambda _feature: _bq_column(_feature)
            ))
        END || ' FROM ' || rows || ' AS _bq_source'
    );

-- A boolean feature is 0 or 1.
CREATE OR REPLACE MACRO _bq_features_is_numeric(type) AS _bq_is_number(type) OR type = 'BOOLEAN';

CREATE OR REPLACE MACRO _bq_features_is_integer(type) AS regexp_full_match(type, '[A-Z]*INT(EGER)?|BIGNUM');

-- One row: the names and types of the user's columns. It reads none of their values.
CREATE OR REPLACE MACRO _bq_features_describe(caller, picked, max_count) AS TABLE
    SELECT
        list_filter(_bq_all_names, lambda _name: NOT starts_with(_name, '_bq_')) AS _bq_names,
        list_filter(_bq_all_types, lambda _type, _index: NOT starts_with(_bq_all_names[_index], '_bq_')) AS _bq_types
    FROM (
        SELECT [UNPACK(alias(COLUMNS(*)))] AS _bq_all_names, [UNPACK(typeof(COLUMNS(*)))] AS _bq_all_types
        FROM (SELECT 1 AS _bq_one) LEFT JOIN (FROM query_table(picked) LIMIT 0) ON true
    )
    WHERE _bq_check_integer(caller, 'the number of features', len(_bq_names), 1, max_count) > 0;

-- True, or an error that names the first column that is not a number, and those that are.
CREATE OR REPLACE MACRO _bq_features_check_numeric(caller, names, types) AS
    CASE WHEN list_bool_and(list_transform(types, lambda _type: _bq_features_is_numeric(_type))) THEN true ELSE error(
        caller || ': features must be numbers; got '
        || list_transform(names, lambda _name, _index: _name || ' (' || types[_index] || ')')[
            list_position(list_transform(types, lambda _type: _bq_features_is_numeric(_type)), false)
        ]
        || coalesce('. Pass features := [' || list_aggregate(list_transform(
            list_filter(names, lambda _name, _index: _bq_features_is_numeric(types[_index])),
                lambda _name: _bq_literal(_name)
        ), 'string_agg', ', ') || '], or', '. Cast it, or') || ' encode it with one_hot.'
    ) END;

-- True, or an error if the column in this role is not a number.
CREATE OR REPLACE MACRO _bq_features_check_number(caller, role, name, type) AS
    _bq_check(
        caller, name || ' (' || type || ')', _bq_features_is_numeric(type), role || ' must be a column of numbers',
        'Cast it in a view or CTE.'
    ) IS NOT NULL;

CREATE OR REPLACE MACRO _bq_to_finite(x) AS
    CASE WHEN isfinite(TRY_CAST(x AS DOUBLE)) THEN TRY_CAST(x AS DOUBLE) END;

-- Each of rows, with the columns of its group's row in per_group, or NULLs. A single group needs no hash join.
CREATE OR REPLACE MACRO _bq_join_per_group(rows, per_group, group_by) AS TABLE
    FROM query(
        'SELECT _bq_left.*, _bq_right.* EXCLUDE (_bq_key) FROM ' || rows || ' AS _bq_left '
        || CASE WHEN len(group_by) = 0
            THEN 'CROSS JOIN (SELECT first(COLUMNS(*)) FROM ' || per_group || ') AS _bq_right'
            ELSE 'LEFT JOIN ' || per_group || ' AS _bq_right ON _bq_left._bq_key IS NOT DISTINCT FROM _bq_right._bq_key'
        END
    );
