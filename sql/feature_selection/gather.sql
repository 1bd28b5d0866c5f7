-- Passes each group's columns to a kernel, as numbers.

-- A hash, truncated to the bits that a DOUBLE holds.
CREATE OR REPLACE MACRO _bq_features_hash_level(x) AS
    CASE WHEN x IS NOT NULL THEN (_bq_hash(x) >> 11)::BIGINT::DOUBLE END;

-- A BIGINT may have more digits than a DOUBLE.
CREATE OR REPLACE MACRO _bq_features_encode(x DOUBLE) AS x::DOUBLE,
    (x BIGINT) AS x::BIGINT,
    (x BOOLEAN) AS x::DOUBLE,
    (x TIMESTAMP) AS epoch(x),
    (x TIMESTAMPTZ) AS epoch(x),
    (x TIME) AS epoch(x),
    (x INTERVAL) AS epoch(x),
    (x) AS _bq_features_hash_level(x);

-- For each type, the name of its Kind in udfs/feature_selection/columns.py.
CREATE OR REPLACE MACRO _bq_features_get_kinds(types) AS
    list_transform(types, lambda _type: CASE
        WHEN _bq_features_is_integer(_type) THEN 'integer'
        WHEN _bq_features_is_numeric(_type) OR _type SIMILAR TO 'DATE|TIME|TIMESTAMP[A-Z_ ]*|INTERVAL'
            THEN 'measurement'
        ELSE 'category'
    END);

-- For each group, _bq_columns: a STRUCT with a list for each column of the CTE called encoded, in its order.
-- One list() a column takes a tenth of the time of unpivoting, and all of them see the rows in the same order.
CREATE OR REPLACE MACRO _bq_features_gather(encoded) AS TABLE
    SELECT _bq_key, struct_pack(UNPACK(COLUMNS(* EXCLUDE (_bq_key)))) AS _bq_columns
    FROM (SELECT _bq_key, list(COLUMNS(* EXCLUDE (_bq_key))) FROM query_table(encoded) GROUP BY _bq_key);
