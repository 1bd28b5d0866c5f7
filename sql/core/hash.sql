-- Hashes that agree with SQL equality, and are the same on DuckDB 1.5 and 2.0. Every test of a type folds at planning.

-- DuckDB's hash is the same for a 128-bit 0 and -1, for a day and a month, and for lists of zeros.
CREATE OR REPLACE MACRO _bq_has_weak_hash(x) AS
    regexp_matches(typeof(x), 'HUGEINT|DECIMAL\((19|[23]\d),|INTERVAL|\[|MAP\(');

-- Whether the collation of x makes two different strings equal.
CREATE OR REPLACE MACRO _bq_collates_equal(x, first, second) AS CASE WHEN false THEN x::VARCHAR ELSE first END = second;

-- Text without the differences that its collation ignores. hash() follows no collation on 1.5, and only some on 2.0.
CREATE OR REPLACE MACRO _bq_normalize_text(x) AS
    CASE
        WHEN _bq_collates_equal(x, 'É', 'e') THEN strip_accents(lower(x::VARCHAR))
        WHEN _bq_collates_equal(x, 'E', 'e') THEN lower(x::VARCHAR)
        WHEN _bq_collates_equal(x, 'é', 'e') THEN strip_accents(x::VARCHAR)
        WHEN _bq_collates_equal(x, 'é', 'e' || chr(769)) THEN nfc_normalize(x::VARCHAR)
        ELSE x::VARCHAR
    END;

-- A hash of the sort key, which differs where the values do. Intervals are normalized first, since 24 hours equal 1
-- day.
CREATE OR REPLACE MACRO _bq_hash_sort_key(x) AS
    CASE WHEN typeof(x) = 'INTERVAL'
        THEN hash(create_sort_key(normalized_interval(x::VARCHAR::INTERVAL), 'ASC NULLS LAST'))
        ELSE hash(create_sort_key(x, 'ASC NULLS LAST'))
    END;

-- A value to pass to hash() in place of x. Text becomes bytes, since hash() rejects a mix of collations.
CREATE OR REPLACE MACRO _bq_make_hashable(x) AS
    struct_extract(
        {
            'plain': x,
            'text': CASE WHEN typeof(x) = 'VARCHAR' THEN encode(_bq_normalize_text(x)) END,
            'sort_key': CASE WHEN _bq_has_weak_hash(x) THEN _bq_hash_sort_key(x) END
        },
        CASE WHEN _bq_has_weak_hash(x) THEN 'sort_key' WHEN typeof(x) = 'VARCHAR' THEN 'text' ELSE 'plain' END
    );

-- A hash of x that is equal for values that are equal under =.
CREATE OR REPLACE MACRO _bq_hash(x) AS
    CASE
        WHEN _bq_has_weak_hash(x) THEN _bq_hash_sort_key(x)
        WHEN typeof(x) = 'VARCHAR' THEN hash(encode(_bq_normalize_text(x)))
        ELSE hash(x)
    END;
