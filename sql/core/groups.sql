-- How every table function reads its source and shapes its result: it starts with _bq_rows_sql, and ends
-- with _bq_per_group or _bq_per_row. Names become SQL only through _bq_identifier and _bq_literal.

CREATE OR REPLACE MACRO _bq_identifier(name) AS '"' || replace(name, '"', '""') || '"';

CREATE OR REPLACE MACRO _bq_literal(text) AS '''' || replace(text, '''', '''''') || '''';

CREATE OR REPLACE MACRO _bq_comma_list(items) AS coalesce(list_aggregate(items, 'string_agg', ', '), '');

-- A column of _bq_source. Only an unqualified name gets DuckDB's "did you mean", but a few of those
-- would fall back on a built-in function where the column is missing.
CREATE OR REPLACE MACRO _bq_column(name) AS
    CASE WHEN regexp_full_match(lower(name), 'current_\w+|localtime(stamp)?|(session_)?user')
        THEN '_bq_source.' ELSE '' END || _bq_identifier(name);

CREATE OR REPLACE MACRO _bq_lower(names) AS list_transform(names::VARCHAR[], lambda _mixed_case: lower(_mixed_case));

-- An argument that lists columns.
CREATE OR REPLACE MACRO _bq_check_names(caller, argument, names) AS
    CASE WHEN typeof(names) = 'VARCHAR'
        THEN error(caller || ': ' || argument || ' must be a list; got ' || _bq_literal(names::VARCHAR)
            || '. Pass [' || _bq_literal(names::VARCHAR) || '].')
        ELSE _bq_check(
            caller, names::VARCHAR[],
            list_unique(_bq_lower(names)) = len(names::VARCHAR[]),
            argument || ' must name each column once, with no NULL'
        )
    END;

-- The source's name, or an error under a setting that would silently change a table function's result: descending
-- order reverses ranks and lags, and upper-case identifiers hide the _bq_ prefix of private columns.
CREATE OR REPLACE MACRO _bq_check_source(caller, source) AS
    CASE
        WHEN current_setting('default_order')::VARCHAR ILIKE 'desc%'
            THEN error(caller || ': default_order must be ascending. Run RESET default_order.')
        WHEN current_setting('preserve_identifier_case')::VARCHAR ILIKE 'upper%'
            THEN error(caller || ': identifiers must not be folded to upper case. Run RESET preserve_identifier_case.')
        WHEN source IS NULL THEN error(caller || ': source must name a table, view or CTE; got NULL.')
        ELSE _bq_check_dialect(caller, source)
    END;

-- True, or an error if row_type, the STRUCT type of a source's row, has a name that private columns could have.
CREATE OR REPLACE MACRO _bq_check_unreserved(caller, row_type) AS
    CASE WHEN regexp_matches(row_type, '(?i)(^STRUCT\(|, )"?_bq_') THEN error(
        caller || ': column names that start with _bq_ are reserved; got '
        || regexp_extract(row_type, '(?i)(?:^STRUCT\(|, )"?(_bq_\w*)', 1) || '. Rename or exclude it in a view or CTE.'
    ) ELSE true END;

-- The list exclude, or an error if it shares a name with features, which may be NULL.
CREATE OR REPLACE MACRO _bq_check_exclude(caller, exclude, features) AS
    _bq_check(
        caller, _bq_check_names(caller, 'exclude', exclude),
        NOT list_has_any(_bq_lower(exclude), _bq_lower(features)),
        'exclude must not name a column that is listed as a feature'
    );

-- SQL that selects the source's columns, then _bq_key, a STRUCT of the group_by columns, and _bq_ROLE for each entry
-- of roles, a MAP from a role to its column's name. A role with no column is NULL. The columns in exclude are left
-- out, unless they are keys or have a role. An unknown name fails when the query is planned.
-- The public macro passes this to query() itself, in a CTE. DuckDB rejects a table macro that is expanded inside its
-- own expansion, so a shared table macro that read the source would fail on a view over another function.
CREATE OR REPLACE MACRO _bq_rows_sql(caller, source, group_by, roles := MAP {}, exclude := []) AS
    'SELECT *'
    || coalesce(' EXCLUDE (' || list_aggregate(list_transform(
        list_filter(exclude::VARCHAR[], lambda _excluded: NOT list_contains(
            _bq_lower(list_concat(group_by::VARCHAR[], map_values(roles::MAP(VARCHAR, VARCHAR)))), lower(_excluded)
        )),
        lambda _excluded: _bq_identifier(_excluded)
    ), 'string_agg', ', ') || ')', '')
    || ', struct_pack('
    || coalesce(
        list_aggregate(
            list_transform(_bq_check_names(caller, 'group_by', group_by), lambda _key: _bq_column(_key)),
            'string_agg', ', '
        ),
        '_bq_all := true'
    )
    || ') AS _bq_key, '
    || _bq_comma_list(list_transform(
        map_entries(roles::MAP(VARCHAR, VARCHAR)),
        lambda _role: coalesce(_bq_column(_role['value']), 'NULL') || ' AS _bq_' || _role['key']
    ))
    || ' FROM query_table(' || _bq_literal(_bq_check_source(caller, source)) || ') AS _bq_source'
    || CASE WHEN starts_with(source, '_bq_') THEN ''
        ELSE ' WHERE _bq_check_unreserved(' || _bq_literal(caller) || ', typeof(_bq_source))'
    END;

-- True, or an error if a name is both taken and added.
CREATE OR REPLACE MACRO _bq_check_no_clash(caller, taken, added, problem, fix) AS
    CASE WHEN list_has_any(_bq_lower(taken), _bq_lower(added))
        THEN error(caller || ': ' || problem || ' ' || _bq_comma_list(list_filter(
            taken, lambda _old: list_contains(_bq_lower(added), lower(_old))
        )) || ', and so does the result. ' || fix)
        ELSE true
    END;

-- A WHERE clause that rejects columns with any of these names. Only those columns are read, beside a sentinel
-- that is always there, and typeof() is a constant where alias() is not: without a clash, the clause folds away.
CREATE OR REPLACE MACRO _bq_reject_columns(caller, names, sentinel, problem, fix) AS
    list_transform(
        ['COLUMNS(' || _bq_literal('(?i)^(' || list_aggregate(
            list_transform(list_append(names, sentinel), lambda _rejected: regexp_escape(_rejected)), 'string_agg', '|'
        ) || ')$') || ')'],
        lambda _matching: ' WHERE CASE WHEN len([UNPACK(typeof(' || _matching
            || '))]) = 1 THEN true ELSE _bq_check_no_clash('
            || _bq_literal(caller) || ', [UNPACK(alias(' || _matching || '))], ['
            || _bq_comma_list(list_transform(names, lambda _rejected: _bq_literal(_rejected))) || ']::VARCHAR[], '
            || _bq_literal(problem) || ', ' || _bq_literal(fix) || ') END'
    )[1];

-- The rows of the CTE called result, with its _bq_key unnested into the first columns.
CREATE OR REPLACE MACRO _bq_per_group(caller, result, group_by) AS TABLE
    FROM query(
        'SELECT ' || CASE WHEN len(group_by) > 0 THEN 'unnest(_bq_key), ' ELSE '' END || '* EXCLUDE (_bq_key)'
        || ' FROM ' || result || _bq_reject_columns(
            caller, _bq_check_names(caller, 'group_by', group_by), '_bq_key',
            'group_by has a column named', 'Rename that key in a view or CTE.'
        )
    );

-- Matches the names that do not start with _bq_. In COLUMNS(), a lambda would cost 0.2 ms a column.
CREATE OR REPLACE MACRO _bq_user_columns() AS '^($|[^_]|_($|[^b]|b($|[^q]|q($|[^_]))))';

-- The user's columns of the CTE called result, which has _bq_key, then the added fields of its STRUCT _bq_added.
-- A STRUCT is built whole. Where a column is costly, formulas gives SQL for each, which runs only if it is read.
CREATE OR REPLACE MACRO _bq_per_row(caller, result, added, prefix, formulas := []) AS TABLE
    FROM query(
        'SELECT COLUMNS(' || _bq_literal(_bq_user_columns()) || '), '
        || _bq_comma_list(list_transform(
            list_zip(added::VARCHAR[], formulas::VARCHAR[]),
            lambda _column: coalesce(_column[2], '_bq_added[' || _bq_literal(_column[1]) || ']')
                || ' AS ' || _bq_identifier(concat(prefix, _column[1]))
        ))
        || ' FROM ' || result || _bq_reject_columns(
            caller, list_transform(added, lambda _field: concat(prefix, _field)), '_bq_key',
            'the source has a column named', 'Pass a prefix for the new columns, such as prefix := ''new_''.'
        )
    );
