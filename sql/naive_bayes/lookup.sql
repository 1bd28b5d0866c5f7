-- The model as flat lists that SQL can index, for clients with no Python.

-- The matched terms, with term_index from 1: first the priors of all groups, then each group's numeric features, then
-- its levels and words. The classes of one feature or level are consecutive. _bq_group is the group's first index.
CREATE OR REPLACE MACRO _bq_nb_index_terms(terms) AS TABLE
    WITH _bq_nb_numbered AS MATERIALIZED (
        SELECT
            *,
            distribution NOT IN ('prior', 'categorical', 'text') AS is_numeric,
            row_number() OVER (
                ORDER BY distribution <> 'prior', _bq_key, NOT is_numeric, column_index, code, feature_level, class_rank
            ) AS term_index
        FROM query_table(terms)
    )
    SELECT t.*, _bq_group, numeric_start
    FROM _bq_nb_numbered AS t
    JOIN (
        SELECT _bq_key, min(term_index) AS _bq_group, coalesce(min(term_index) FILTER (is_numeric), 0) AS numeric_start
        FROM _bq_nb_numbered GROUP BY _bq_key
    ) AS g ON t._bq_key IS NOT DISTINCT FROM g._bq_key;

-- A level's key in the hash table. A word has column_index 0, since its code covers its column.
CREATE OR REPLACE MACRO _bq_nb_hash_level(group_id, column_index, code) AS
    hash(group_id::BIGINT, column_index::BIGINT, code);

-- One row, whose _bq_lists holds the indexed terms, and a hash table from each level and word to its first term.
-- A join could do the lookup, but it would have to unnest the rows and aggregate them again.
CREATE OR REPLACE MACRO _bq_nb_build_lists(indexed) AS TABLE
    WITH _bq_nb_keys AS (
        SELECT
            _bq_nb_hash_level(_bq_group, CASE WHEN distribution = 'text' THEN 0 ELSE column_index END, code) AS key,
            min(term_index) AS term_index
        FROM query_table(indexed) WHERE code IS NOT NULL GROUP BY ALL
    ),
    _bq_nb_size AS (SELECT (count(*) + least(7 * count(*), 10000))::UBIGINT + 1 AS bucket_count FROM _bq_nb_keys),
    _bq_nb_buckets AS (SELECT *, (key % bucket_count)::BIGINT AS bucket FROM _bq_nb_keys, _bq_nb_size),
    _bq_nb_bucket_ends AS (
        SELECT bucket, (sum(count(key)) OVER (ORDER BY bucket))::BIGINT AS bucket_end
        FROM (SELECT unnest(range(-1, bucket_count::BIGINT)) AS bucket FROM _bq_nb_size)
        LEFT JOIN _bq_nb_buckets USING (bucket)
        GROUP BY bucket
    ),
    -- For each class, its numeric terms as polynomials in x - origin, the median of the classes' centers.
    _bq_nb_polynomials AS (
        SELECT
            _bq_group, class_rank,
            list({
                'is_gaussian': is_gaussian, 'is_bernoulli': distribution = 'bernoulli', 'column_index': column_index,
                'origin': origin
            } ORDER BY term_index) AS numbers,
            list(CASE WHEN is_gaussian THEN slope ELSE 0 END ORDER BY term_index) AS squares,
            list(slope * CASE WHEN is_gaussian THEN -2 * (center - origin) ELSE 1 END ORDER BY term_index) AS linears,
            list(base + slope * (center - origin) ^ 2 ORDER BY term_index) AS constants
        FROM (
            SELECT
                *, distribution = 'gaussian' AS is_gaussian,
                median(center) OVER (PARTITION BY _bq_group, column_index) AS origin
            FROM query_table(indexed) WHERE is_numeric
        )
        GROUP BY _bq_group, class_rank
    )
    SELECT {
        'base': list(base ORDER BY term_index),
        'slope': list(slope ORDER BY term_index),
        'center': list(center ORDER BY term_index),
        'numeric_start': list(numeric_start ORDER BY term_index) FILTER (distribution = 'prior'),
        'numbers': list(coalesce(numbers, []) ORDER BY term_index) FILTER (distribution = 'prior'),
        'squares': list(coalesce(squares, []) ORDER BY term_index) FILTER (distribution = 'prior'),
        'linears': list(coalesce(linears, []) ORDER BY term_index) FILTER (distribution = 'prior'),
        'constants': list(coalesce(constants, []) ORDER BY term_index) FILTER (distribution = 'prior'),
        'level_columns': coalesce(list_sort(list(DISTINCT column_index) FILTER (distribution = 'categorical')), []),
        'bucket_count': (FROM _bq_nb_size),
        'bucket_ends': (SELECT list(bucket_end ORDER BY bucket) FROM _bq_nb_bucket_ends),
        'keys': (SELECT list(key ORDER BY bucket, key) FROM _bq_nb_buckets),
        'term_indices': (SELECT list(b.term_index ORDER BY bucket, key) FROM _bq_nb_buckets AS b)
    } AS _bq_lists
    FROM query_table(indexed) AS t
    LEFT JOIN _bq_nb_polynomials AS p
        ON t.distribution = 'prior' AND p._bq_group = t._bq_group AND p.class_rank = t.class_rank;

-- The index of the first term of each of keys; NULL for one that the model has not seen.
CREATE OR REPLACE MACRO _bq_nb_find_terms(lists, keys) AS
    list_transform(
        list_transform(keys, lambda _key: {
            'key': _key, 'first': lists['bucket_ends'][(_key % lists['bucket_count'])::BIGINT + 1] + 1
        }),
        lambda _probe: lists['term_indices'][CASE
            WHEN lists['keys'][_probe['first']] = _probe['key'] THEN _probe['first']
            -- A slice of the keys would copy the whole list for each row.
            ELSE list_filter(
                range(_probe['first'], lists['bucket_ends'][(_probe['key'] % lists['bucket_count'])::BIGINT + 2] + 1),
                lambda _index: lists['keys'][_index] = _probe['key']
            )[1]
        END]
    );

-- The rows of _bq_nb_attach_model, with _bq_lists, _bq_class_indices (from 0), and the first terms of the row's levels
-- and words: _bq_level_terms, and _bq_word_terms, a list for each text feature. Add a class's index to get its term.
CREATE OR REPLACE MACRO _bq_nb_attach_lists(relation, terms, is_grouped) AS TABLE
    WITH _bq_nb_indexed AS MATERIALIZED (FROM _bq_nb_index_terms(terms)),
    _bq_nb_groups AS (SELECT DISTINCT _bq_key, _bq_group FROM _bq_nb_indexed WHERE distribution = 'prior'),
    _bq_nb_lists AS (FROM _bq_nb_build_lists('_bq_nb_indexed'))
    SELECT
        *,
        range(_bq_class_count) AS _bq_class_indices,
        _bq_nb_find_terms(_bq_lists, list_transform(
            _bq_lists['level_columns'], lambda _column: _bq_nb_hash_level(_bq_group, _column, _bq_codes[_column])
        )) AS _bq_level_terms,
        list_transform(_bq_word_codes, lambda _codes: _bq_nb_find_terms(
            _bq_lists, list_transform(_codes, lambda _code: _bq_nb_hash_level(_bq_group, 0, _code))
        )) AS _bq_word_terms
    FROM _bq_nb_attach_model(relation, terms, '_bq_nb_groups', '_bq_nb_lists', is_grouped, '[{}]');
