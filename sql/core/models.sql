-- The one loader of stored models: it checks the format version, the columns, the keys and completeness, upgrades
-- older formats, and restores the types that pandas, Polars, Parquet, JSON or CSV changed.

-- A model kind's columns, with every field present. Only name is required.
--   type: the column is cast to it. With none, the column keeps the type that it has.
--   when: SQL over the stored row, true where the format has the column, such as 'format_version >= 2'.
--   default: SQL over the stored row for the value elsewhere. This is the upgrade from an older format.
--   optional: true if the column may be absent; it is then NULL.
--   stored_as: the stored column's name, if it is not name.
CREATE OR REPLACE MACRO _bq_declare_model_columns(columns) AS
    columns::STRUCT(
        name VARCHAR, type VARCHAR, "when" VARCHAR, "default" VARCHAR, optional BOOLEAN, stored_as VARCHAR
    )[];

CREATE OR REPLACE MACRO _bq_get_stored_name(spec) AS coalesce(spec['stored_as'], spec['name']);

CREATE OR REPLACE MACRO _bq_raise_changed_type(caller, name, type_name, stored) AS
    error(format(
        '{}: the model''s column {} must have type {}; got {} ''{:.40}''. CSV and JSON do not store types: '
        || 'declare the column''s type when you read the file, or save the model as Parquet.',
        caller, name, type_name, typeof(stored), stored::VARCHAR
    ));

-- restored, which is stored cast to a type of text, or an error if the container may have changed its spelling.
CREATE OR REPLACE MACRO _bq_check_restored_text(caller, name, stored, restored) AS
    CASE
        WHEN stored IS NULL OR (restored IS NOT NULL AND CASE
            WHEN typeof(stored) = 'VARCHAR' THEN restored::VARCHAR = stored::VARCHAR
            WHEN regexp_matches(typeof(stored), '^(VARCHAR|ENUM|JSON|UUID)') THEN true
            -- A reader that took text for another type has lost its spelling: 'yes' became true, and '007' 7.
            ELSE regexp_full_match(stored::VARCHAR, '([\[\], ]|NULL)*')
        END) THEN restored
        ELSE _bq_raise_changed_type(caller, name, typeof(restored), stored)
    END;

-- The first overloads skip the check for the usual types, which saves its binding time.
CREATE OR REPLACE MACRO _bq_restore_varchar(caller, name, stored VARCHAR) AS stored::VARCHAR,
    (caller, name, stored) AS _bq_check_restored_text(caller, name, stored, stored::VARCHAR);

CREATE OR REPLACE MACRO _bq_restore_varchar_list(caller, name, stored VARCHAR[]) AS stored::VARCHAR[],
    (caller, name, stored) AS _bq_check_restored_text(caller, name, stored, TRY(stored::VARCHAR[]));

CREATE OR REPLACE MACRO _bq_restore_varchar_list_list(caller, name, stored VARCHAR[][]) AS stored::VARCHAR[][],
    (caller, name, stored) AS _bq_check_restored_text(caller, name, stored, TRY(stored::VARCHAR[][]));

-- Any other type loses nothing as text, unless the text does not parse.
CREATE OR REPLACE MACRO _bq_check_parsed(caller, name, stored VARCHAR, restored) AS coalesce(
        TRY(restored),
        CASE WHEN stored IS NOT NULL THEN _bq_raise_changed_type(caller, name, typeof(restored), stored) END
    ),
    (caller, name, stored, restored) AS restored;

-- SQL for a declared column's value in the current format.
-- Uses: _bq_restore_varchar, _bq_restore_varchar_list, _bq_restore_varchar_list_list, _bq_check_parsed
CREATE OR REPLACE MACRO _bq_build_model_column(caller, spec) AS
    format(
        CASE WHEN spec['when'] IS NULL THEN '' ELSE 'CASE WHEN {0} THEN ' END || CASE
            WHEN spec['type'] IS NULL THEN '_bq_stored."{3}"'
            WHEN starts_with(spec['type'], 'VARCHAR')
                THEN '_bq_restore_' || replace(spec['type'], '[]', '_list') || '({2}, ''{3}'', _bq_stored."{3}")'
            ELSE '_bq_check_parsed({2}, ''{3}'', _bq_stored."{3}", _bq_stored."{3}"::{4})'
        END || CASE WHEN spec['when'] IS NULL THEN '' ELSE ' ELSE {1} END' END || ' AS "{5}"',
        coalesce(spec['when'], ''), coalesce(spec['default'], 'NULL'), _bq_literal(caller),
        _bq_get_stored_name(spec), coalesce(spec['type'], ''), spec['name']
    );

-- True, or an error for a newer format, a missing column, or keys that group_by lacks.
CREATE OR REPLACE MACRO _bq_check_model(
    caller, model, producer, max_version, version, missing_columns, keys, group_by
) AS
    CASE
        WHEN version > max_version THEN error(
            caller || ': ' || model || ' has format_version ' || version || ', and this release reads up to '
            || max_version || '. Upgrade bayesql, or fit the model again.'
        )
        WHEN len(missing_columns) > 0 THEN error(
            caller || ': model must name a table made by ' || producer || '; got ' || model || ', which lacks '
            || _bq_comma_list(missing_columns) || '.'
        )
        WHEN NOT list_has_all(_bq_lower(group_by), _bq_lower(keys)) THEN error(
            caller || ': ' || model || ' has a model for each ' || _bq_comma_list(keys) || '. Pass group_by := ['
            || _bq_comma_list(list_transform(keys, lambda _key: _bq_literal(_key))) || '].'
        )
        ELSE true
    END;

-- SQL for one row that holds true, or raises, given _bq_model_stored and _bq_model_padded.
-- The keys are listed in the column group_by if the kind has one. Otherwise they precede the declared columns.
-- Uses: _bq_check_model
CREATE OR REPLACE MACRO _bq_build_model_check(caller, model, group_by, producer, max_version, specs, names) AS
    format(
        'SELECT _bq_check_model({}, {}, {}, {}, _bq_version, list_filter(_bq_required, lambda _name: '
        || '_name IS NOT NULL AND NOT list_contains(_bq_lower(_bq_names), _name)), {}, {}) '
        || 'FROM (SELECT list(column_name) AS _bq_names FROM (DESCRIBE _bq_model_stored)), '
        || '(SELECT max(format_version) AS _bq_version, [{}, ''format_version''] AS _bq_required{} '
        || 'FROM _bq_model_padded)',
        _bq_literal(caller), _bq_literal(model), _bq_literal(producer), max_version,
        CASE WHEN list_contains(names, 'group_by') THEN '_bq_keys' ELSE
            '_bq_names[:list_position(list_transform(_bq_names, lambda _name: list_contains('
            || _bq_build_text_list(names) || ', lower(_name))), true) - 1]'
        END,
        CASE WHEN group_by IS NULL THEN '_bq_names' ELSE _bq_build_text_list(group_by) END,
        _bq_comma_list(list_transform(specs, lambda _spec: format(
            'CASE WHEN {} THEN {} END',
            CASE WHEN _spec['optional'] THEN 'false' ELSE coalesce('bool_or(' || _spec['when'] || ')', 'true') END,
            _bq_literal(_bq_get_stored_name(_spec))
        ))),
        CASE WHEN list_contains(names, 'group_by')
            THEN ', any_value(try_cast(group_by AS VARCHAR[])) AS _bq_keys' ELSE '' END
    );

-- SQL for a VARCHAR[] literal of texts.
CREATE OR REPLACE MACRO _bq_build_text_list(texts) AS
    '[' || _bq_comma_list(list_transform(texts::VARCHAR[], lambda _text: _bq_literal(_text))) || ']::VARCHAR[]';

-- SQL for a condition that raises unless the keys have matching types in _bq_model_stored and in source.
-- Uses: _bq_check_key_types
CREATE OR REPLACE MACRO _bq_build_key_check(caller, source, group_by) AS
    CASE WHEN source IS NOT NULL AND len(group_by) > 0 THEN format(
        '(SELECT bool_and(_bq_check_key_types({}, m.column_name, m.column_type, s.column_type)) '
        || 'FROM (DESCRIBE SELECT {} FROM _bq_model_stored AS _bq_source) AS m '
        || 'POSITIONAL JOIN (DESCRIBE SELECT {} FROM query_table({}) AS _bq_source) AS s)',
        _bq_literal(caller), _bq_build_column_list(group_by), _bq_build_column_list(group_by), _bq_literal(source)
    ) ELSE 'true' END;

-- SQL for a comma-separated list of the columns in names.
CREATE OR REPLACE MACRO _bq_build_column_list(names) AS
    _bq_comma_list(list_transform(names::VARCHAR[], lambda _name: _bq_column(_name)));

CREATE OR REPLACE MACRO _bq_raise_incomplete_model(caller, model, producer) AS
    error(
        caller || ': ' || model || ' is incomplete, or has rows of several models. Keep every row that ' || producer
        || ' returned for a group, once.'
    );

-- SQL for a condition that raises if is_complete is false for a group of _bq_model_loaded.
-- Uses: _bq_raise_incomplete_model
CREATE OR REPLACE MACRO _bq_build_completeness_check(caller, model, producer, is_complete) AS
    CASE WHEN is_complete IS NULL THEN 'true' ELSE format(
        '(SELECT CASE WHEN bool_or(NOT _bq_is_complete) THEN _bq_raise_incomplete_model({}, {}, {}) ELSE true END '
        || 'FROM (SELECT {} AS _bq_is_complete FROM _bq_model_loaded GROUP BY _bq_key))',
        _bq_literal(caller), _bq_literal(model), _bq_literal(producer), is_complete::VARCHAR
    ) END;

-- SQL for the fields of _bq_key. names lists the declared columns.
CREATE OR REPLACE MACRO _bq_build_model_key(caller, group_by, names, infers_keys) AS
    CASE
        WHEN infers_keys THEN '*COLUMNS(* EXCLUDE (' || _bq_build_column_list(names) || '))'
        WHEN coalesce(len(_bq_check_names(caller, 'group_by', group_by)), 0) = 0 THEN '_bq_all := true'
        ELSE _bq_comma_list(list_transform(
            group_by::VARCHAR[], lambda _key: _bq_identifier(_key) || ' := _bq_stored.' || _bq_identifier(_key)
        ))
    END;

-- SQL, for query(), that returns a model's rows in the current format: _bq_key, the declared columns, and
-- format_version as it was stored. It is a scalar macro, so model may be a view over a function that uses it too.
--   producer: the functions that fit this kind, for error messages.
--   max_version: the newest format_version that this release reads.
--   columns: see _bq_declare_model_columns.
--   is_complete: SQL for an aggregate over a group's loaded rows, false if some are missing or repeated.
--   source: the relation that will be joined on _bq_key. The types of its keys are checked against the model's.
--   group_by: with no source, NULL makes _bq_key of every undeclared column, and _bq_all.
CREATE OR REPLACE MACRO _bq_build_model_query(
    caller, model, group_by, producer, max_version, columns, is_complete := NULL, source := NULL
) AS
    coalesce(list_transform(
        list_transform([_bq_declare_model_columns(columns)], lambda _specs: {
            'specs': _specs,
            'names': list_append(
                list_distinct(list_transform(_specs, lambda _spec: _bq_get_stored_name(_spec))), 'format_version'
            )
        }),
        lambda _kind: format(
            'WITH _bq_model_stored AS MATERIALIZED (FROM query_table({})), '
            -- With every column present, the wrong table gets _bq_check_model's message and not the binder's.
            || '_bq_model_padded AS NOT MATERIALIZED ('
            || 'SELECT * REPLACE (try_cast(format_version AS INTEGER) AS format_version), true AS _bq_all '
            || 'FROM (FROM _bq_model_stored UNION ALL BY NAME SELECT {} WHERE false)), '
            || '_bq_model_loaded AS (SELECT struct_pack({}) AS _bq_key, {}, format_version '
            || 'FROM _bq_model_padded AS _bq_stored WHERE ({}) AND {}) '
            || 'FROM _bq_model_loaded WHERE {}',
            _bq_literal(model),
            _bq_comma_list(list_transform(_kind['names'], lambda _name: 'NULL AS ' || _bq_identifier(_name))),
            _bq_build_model_key(caller, group_by, _kind['names'], group_by IS NULL AND source IS NULL),
            _bq_comma_list(list_transform(_kind['specs'], lambda _spec: _bq_build_model_column(caller, _spec))),
            _bq_build_model_check(
                caller, model, coalesce(group_by::VARCHAR[], CASE WHEN source IS NOT NULL THEN [] END), producer,
                max_version, _kind['specs'], _kind['names']
            ),
            _bq_build_key_check(caller, source, group_by::VARCHAR[]),
            _bq_build_completeness_check(caller, model, producer, is_complete)
        )
    )[1], error(caller || ': model must name a table, view or CTE; got NULL.'));
