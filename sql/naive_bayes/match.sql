-- Matches a model to the rows to score. A query is planned before the model can be read, so each row is packed into a
-- code for every column, and each of the model's terms records the index of its column.

-- The 53 bits of a text's hash that a DOUBLE holds. It is the hash of the bytes, which no collation changes.
-- The hash of NULL is one more unseen level.
CREATE OR REPLACE MACRO _bq_nb_hash_text(text) AS hash(encode(text))::DOUBLE;

-- A value's code: a number itself, or the hash of its level. Dates and the like are slow to format, so they are
-- formatted only if should_format is true.
CREATE OR REPLACE MACRO _bq_nb_encode_value(x DOUBLE, should_format) AS x::DOUBLE,
    (x BOOLEAN, should_format) AS x::DOUBLE,
    (x VARCHAR, should_format) AS _bq_nb_hash_text(x::VARCHAR),
    (x, should_format) AS CASE WHEN should_format THEN _bq_nb_hash_text(_bq_format_level(x)) ELSE 0 END;

-- The code of the values of column_type whose _bq_format_level is level.
CREATE OR REPLACE MACRO _bq_nb_encode_level(level, column_type, type_family) AS
    CASE
        WHEN type_family IS DISTINCT FROM 'number' THEN _bq_nb_hash_text(level)
        WHEN column_type = 'FLOAT' THEN try_cast(level AS FLOAT)::DOUBLE
        ELSE coalesce(try_cast(level AS DOUBLE), try_cast(level AS BOOLEAN)::DOUBLE)
    END;

CREATE OR REPLACE MACRO _bq_nb_encode_word(column_index, word) AS hash(column_index::BIGINT, encode(word))::DOUBLE;

CREATE OR REPLACE MACRO _bq_nb_get_text(x VARCHAR) AS x::VARCHAR, (x) AS NULL::VARCHAR;

-- For each text feature, the list of its words. texts has an entry for every column.
CREATE OR REPLACE MACRO _bq_nb_split_texts(texts, column_indices) AS
    list_transform(list_select(texts, column_indices), lambda _text: coalesce(tokens(_text), []));

CREATE OR REPLACE MACRO _bq_nb_encode_words(words, column_indices) AS
    list_transform(words, lambda _words, _index: list_transform(
        _words, lambda _word: _bq_nb_encode_word(column_indices[_index], _word)
    ));

-- The terms of model_rows, with the column_index (0 for a prior), column_name and type_family of their column in
-- relation, the code of their level or word, and class_rank, which orders the classes of all groups.
-- A missing column, or one whose type cannot match, is an error.
CREATE OR REPLACE MACRO _bq_nb_match_terms(caller, relation, model_rows) AS TABLE
    WITH _bq_nb_terms AS MATERIALIZED (FROM _bq_nb_compute_terms(model_rows)),
    _bq_nb_ranks AS (
        SELECT class_label, row_number() OVER (ORDER BY class_label) AS class_rank
        FROM (SELECT DISTINCT class_label FROM _bq_nb_terms WHERE distribution = 'prior')
    ),
    _bq_nb_converted AS (
        SELECT
            t.*, class_rank, coalesce(column_index, 0) AS column_index, column_name, column_type, type_family,
            CASE WHEN distribution <> 'categorical' OR feature_type = column_type THEN feature_level
                ELSE _bq_convert_level(caller, feature, feature_level, feature_type, column_type)
            END AS level
        FROM _bq_nb_terms AS t
        LEFT JOIN _bq_nb_ranks USING (class_label)
        LEFT JOIN _bq_nb_describe_columns(relation) ON lower(column_name) = lower(feature) AND distribution <> 'prior'
    )
    SELECT *, CASE
        WHEN level IS NULL THEN NULL
        WHEN distribution = 'text' THEN _bq_nb_encode_word(column_index, level)
        ELSE _bq_nb_encode_level(level, column_type, type_family)
    END AS code
    FROM _bq_nb_converted
    WHERE CASE
        WHEN distribution = 'prior' THEN true
        WHEN column_index = 0
            THEN error(caller || ': the source has no column ' || feature || ', a feature of the model.')
        WHEN distribution = 'text' AND type_family <> 'text'
            THEN _bq_raise_type_mismatch(caller, feature, 'VARCHAR', column_type)
        WHEN distribution NOT IN ('categorical', 'text') AND type_family <> 'number'
            THEN _bq_raise_type_mismatch(caller, feature, 'DOUBLE', column_type)
        WHEN type_family = 'number' AND abs(try_cast(level AS DOUBLE)) >= 2 ^ 53 THEN error(
            caller || ': a numeric level must be under 2^53 in magnitude; got ' || level || ' in ' || feature
            || '. Cast it to VARCHAR in a view or CTE, and fit the model again.'
        )
        ELSE true
    END;

-- The rows of relation, with:
--   _bq_codes: a code for each column, inside the SQL given as packing.
--   _bq_words, _bq_word_codes: a list for each text feature; NULL unless _bq_has_text.
--   _bq_group: the value for the row's key in the CTE named groups; NULL if it has no model.
--   _bq_classes: labels and names, in which the row's _bq_class_count classes follow the first _bq_class_offset.
--   _bq_column_names, and the columns of the one row of the CTE named shared.
-- Unless joins_by_key, there is one group, and DuckDB treats its columns as constants.
-- Uses: _bq_nb_encode_value, _bq_nb_get_text, _bq_nb_split_texts, _bq_nb_encode_words, _bq_user_columns
CREATE OR REPLACE MACRO _bq_nb_attach_model(relation, terms, groups, shared, joins_by_key, packing) AS TABLE
    WITH _bq_nb_group_classes AS MATERIALIZED (
        SELECT _bq_key, list_sort(list(class_rank)) AS ranks
        FROM query_table(terms) WHERE distribution = 'prior' GROUP BY _bq_key
    ),
    -- DuckDB copies _bq_classes for every 2,048 rows, so groups that have the same classes share them.
    _bq_nb_class_sets AS MATERIALIZED (
        SELECT ranks, (sum(len(ranks)) OVER (ORDER BY ranks) - len(ranks))::BIGINT AS class_offset
        FROM (SELECT DISTINCT ranks FROM _bq_nb_group_classes)
    ),
    -- After a list, the planner estimates few groups. It might otherwise build the hash table from the source's rows.
    _bq_nb_keyed AS (
        SELECT unnest(entry) FROM (
            SELECT unnest(list({
                '_bq_model_key': c._bq_key, '_bq_group': _bq_group,
                '_bq_class_offset': class_offset, '_bq_class_count': len(ranks)
            })) AS entry
            FROM _bq_nb_group_classes AS c
            JOIN _bq_nb_class_sets USING (ranks)
            JOIN query_table(groups) AS g ON c._bq_key IS NOT DISTINCT FROM g._bq_key
        )
    ),
    _bq_nb_constants AS (
        SELECT * EXCLUDE (ranks, labels, names), {
            'labels': list_select(labels, ranks), 'names': list_select(names, ranks)
        } AS _bq_classes
        FROM
            (SELECT flatten(list(ranks ORDER BY class_offset)) AS ranks FROM _bq_nb_class_sets),
            (
                SELECT list(class_label ORDER BY class_rank) AS labels, list(class_name ORDER BY class_rank) AS names
                FROM (
                    SELECT class_rank, any_value(class_label) AS class_label, any_value(class_name) AS class_name
                    FROM query_table(terms) WHERE distribution = 'prior' GROUP BY class_rank
                )
            ),
            (
                SELECT
                    list_sort(list(DISTINCT column_index) FILTER (distribution = 'text')) AS _bq_text_columns,
                    bool_or(distribution = 'text') AS _bq_has_text,
                    bool_or(type_family <> 'number' AND column_type <> 'VARCHAR') AS _bq_should_format
                FROM query_table(terms)
            ),
            (SELECT list(column_name ORDER BY column_index) AS _bq_column_names FROM _bq_nb_describe_columns(relation)),
            query_table(shared)
    )
    FROM query(
        'SELECT *, CASE WHEN _bq_has_text THEN _bq_nb_encode_words(_bq_words, _bq_text_columns) END AS _bq_word_codes'
        || ' FROM (SELECT *, '
        || format(packing, 'UNPACK(_bq_nb_encode_value(COLUMNS(_bq_user_columns()), _bq_should_format))')
        || ' AS _bq_codes, CASE WHEN _bq_has_text THEN'
        || ' _bq_nb_split_texts([UNPACK(_bq_nb_get_text(COLUMNS(_bq_user_columns())))], _bq_text_columns)'
        || ' END AS _bq_words FROM ' || relation || CASE WHEN joins_by_key
            THEN ' LEFT JOIN _bq_nb_keyed ON _bq_key IS NOT DISTINCT FROM _bq_model_key, _bq_nb_constants)'
            ELSE ', (FROM _bq_nb_constants LEFT JOIN _bq_nb_keyed ON true))'
        END
    );
