-- The one rule that matches a source's values to a model's levels and group keys: by value, under any settings.
-- A fit stores _bq_format_level(x) and typeof(x). Scoring rewrites the stored levels once with _bq_convert_level,
-- and then compares them, byte for byte, with _bq_format_level of the source's values.

-- The family of a type name. Values can be equal only within a family.
CREATE OR REPLACE MACRO _bq_get_type_family(type_name) AS
    CASE
        WHEN type_name = '"NULL"' THEN NULL
        WHEN type_name = 'BOOLEAN' OR _bq_is_number(type_name) THEN 'number'
        WHEN regexp_full_match(type_name, '(?s)VARCHAR( COLLATE \S+)?|JSON|UUID|ENUM\(.*\)') THEN 'text'
        WHEN regexp_full_match(type_name, 'DATE|TIMESTAMP(_[MN]?S)?') THEN 'datetime'
        WHEN regexp_full_match(type_name, 'TIMESTAMP(_NS)? WITH TIME ZONE|TIMESTAMPTZ(_NS)?') THEN 'instant'
        ELSE type_name
    END;

-- A number's text without the zeros that end its fraction, and without the sign of a zero.
CREATE OR REPLACE MACRO _bq_trim_number(text) AS
    regexp_replace(regexp_replace(text, '\.0*$|(\.\d*[1-9])0+$', '\1'), '^-0$', '0');

-- A TIMESTAMPTZ's text in UTC.
CREATE OR REPLACE MACRO _bq_format_instant(instant) AS
    CASE WHEN isfinite(instant) THEN make_timestamp(epoch_us(instant))::VARCHAR || '+00' ELSE instant::VARCHAR END;

-- The text of a level, which depends on neither the time zone nor a collation. The CASE folds when it is planned.
CREATE OR REPLACE MACRO _bq_format_level(x) AS
    CASE
        WHEN regexp_full_match(typeof(x), 'FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)') THEN _bq_trim_number(x::VARCHAR COLLATE C)
        WHEN regexp_full_match(typeof(x), 'TIMESTAMP(_NS)? WITH TIME ZONE|TIMESTAMPTZ(_NS)?')
            THEN _bq_format_instant(try_cast(x AS TIMESTAMPTZ))
        ELSE x::VARCHAR COLLATE C
    END;

-- _bq_format_level of the number in text, as a value of type_name; NULL if text is not a number.
CREATE OR REPLACE MACRO _bq_parse_number_level(text, type_name) AS
    CASE
        WHEN type_name = 'BOOLEAN' THEN CASE try_cast(text AS DOUBLE)
            WHEN 0 THEN 'false' WHEN 1 THEN 'true' ELSE try_cast(text AS DOUBLE)::VARCHAR
        END
        ELSE _bq_trim_number(CASE
            WHEN type_name = 'FLOAT' THEN try_cast(text AS FLOAT)::VARCHAR
            WHEN type_name = 'DOUBLE' THEN try_cast(text AS DOUBLE)::VARCHAR
            WHEN regexp_full_match(text, '-?(0|[1-9]\d*)(\.\d+)?') THEN text
            WHEN abs(try_cast(text AS DOUBLE)) BETWEEN 1e-18 AND 1e19 THEN try_cast(text AS DECIMAL(38, 18))::VARCHAR
            ELSE try_cast(text AS DOUBLE)::VARCHAR
        END)
    END;

-- _bq_format_level of the value in text, as a value of type_name; NULL if text is not of that type's family.
-- A value that the type cannot hold, such as 2.5 for an INTEGER, keeps a text that no value of the type has.
CREATE OR REPLACE MACRO _bq_parse_level(text, type_name, family) AS
    CASE
        WHEN family = 'number' THEN _bq_parse_number_level(
            CASE text WHEN 'true' THEN '1' WHEN 'false' THEN '0' ELSE text END, type_name
        )
        WHEN family NOT IN ('datetime', 'instant') OR text IN ('infinity', '-infinity') THEN text
        WHEN regexp_matches(text, ':\d\d(\.\d+)?(Z|[+-]\d\d(:?\d\d){0,2})$')
            THEN CASE WHEN family = 'instant' THEN _bq_format_instant(try_cast(text AS TIMESTAMPTZ)) END
        WHEN family = 'instant' THEN NULL
        WHEN regexp_matches(text, '\.\d{7,9}$') THEN text
        WHEN type_name = 'DATE' THEN regexp_replace(try_cast(text AS TIMESTAMP)::VARCHAR, ' 00:00:00$', '')
        ELSE try_cast(text AS TIMESTAMP)::VARCHAR
    END;

CREATE OR REPLACE MACRO _bq_raise_type_mismatch(caller, name, fitted_type, source_type) AS
    error(
        caller || ': ' || name || ' has type ' || fitted_type || ' in the model; got ' || source_type
        || '. Cast it in a view or CTE.'
    );

-- The text that _bq_format_level gives for a stored level in a column of source_type, or an error that names both
-- types. name is the column's. fitted_type is NULL for a model that does not record it.
CREATE OR REPLACE MACRO _bq_convert_level(caller, name, level, fitted_type, source_type) AS
    list_transform(
        list_transform(
            [{'fitted': _bq_get_type_family(fitted_type::VARCHAR), 'source': _bq_get_type_family(source_type)}],
            lambda _family: struct_insert(_family, parsed := _bq_parse_level(level, source_type, _family['source']))
        ),
        lambda _level: CASE
            WHEN level IS NULL OR _level['source'] IS NULL THEN level
            WHEN _level['parsed'] IS NOT NULL AND CASE
                WHEN _level['fitted'] IS NULL OR fitted_type = source_type THEN true
                WHEN _level['fitted'] = 'text' THEN _level['parsed'] = level
                WHEN _level['fitted'] <> _level['source'] THEN false
                -- Rounding to or from a binary fraction could lose a level, or join two.
                WHEN fitted_type = 'FLOAT' AND source_type = 'DOUBLE'
                    THEN try_cast(level AS FLOAT)::DOUBLE = try_cast(level AS DOUBLE)
                WHEN source_type IN ('FLOAT', 'DOUBLE') AND fitted_type <> 'BOOLEAN' THEN
                    _bq_parse_number_level(_level['parsed'], 'DECIMAL') = _bq_parse_number_level(level, 'DECIMAL')
                    OR (fitted_type = 'DOUBLE' AND try_cast(level AS FLOAT)::DOUBLE = try_cast(level AS DOUBLE))
                ELSE true
            END THEN _level['parsed']
            ELSE _bq_raise_type_mismatch(
                caller, name, coalesce(fitted_type, 'VARCHAR') || ', with the level ' || _bq_literal(level) || ',',
                source_type
            )
        END
    )[1];

-- True if SQL equality matches a group key of the two types by value; otherwise an error that names both.
CREATE OR REPLACE MACRO _bq_check_key_types(caller, name, fitted_type, source_type) AS
    CASE
        WHEN _bq_get_type_family(fitted_type) <> _bq_get_type_family(source_type)
            OR list_sort([fitted_type, source_type], 'ASC') = ['DOUBLE', 'FLOAT']
            THEN _bq_raise_type_mismatch(caller, 'the key ' || name, fitted_type, source_type)
        ELSE true
    END;
