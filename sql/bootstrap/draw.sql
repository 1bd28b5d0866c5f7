-- Draws a repeatable sample of each group in bounded memory, for a kernel to partition into subsets.

-- The number of rows to draw: by default, subsets of n^0.7 rows within min_size to max_size, plus a margin for the
-- random variation in the size of the sample.
CREATE OR REPLACE MACRO _bq_blb_count_draws(row_count, options, subsets, min_size, max_size) AS
    1.1 * coalesce(options['subsets'], subsets)
        * coalesce(options['subset_size'], least(greatest(ceil(row_count ** 0.7), min_size), max_size)) + 300;

-- Uniform on [0, 1). Hashing once leaves nearby seeds correlated.
CREATE OR REPLACE MACRO _bq_blb_hash_to_uniform(id, seed) AS (hash(xor(hash(id), seed)) >> 11)::BIGINT
    / 9007199254740992;

-- How many of these equal rows to draw. Their hash alone would take them all or none.
CREATE OR REPLACE MACRO _bq_blb_count_copies(copy_count, fraction, id, seed) AS
    floor(copy_count * fraction + _bq_blb_hash_to_uniform(id, seed))::BIGINT;

-- A relation with one row for each group, unchanged, to join to the rows. Where DuckDB cannot estimate the number of
-- groups it takes it for the number of rows, and may then build the join's hash table from all the rows.
-- Each of these joins keeps every group, and cuts that estimate to a fifth.
CREATE OR REPLACE MACRO _bq_hint_low_cardinality(groups) AS TABLE
    FROM query_table(groups)
    SEMI JOIN range(1, 2) AS _bq_first ON _bq_first.range = 1 + (_bq_key IS NULL)::INT
    SEMI JOIN range(2, 3) AS _bq_second ON _bq_second.range = 2 + (_bq_key IS NULL)::INT
    SEMI JOIN range(3, 4) AS _bq_third ON _bq_third.range = 3 + (_bq_key IS NULL)::INT
    SEMI JOIN range(4, 5) AS _bq_fourth ON _bq_fourth.range = 4 + (_bq_key IS NULL)::INT;

-- The sample of the CTE called source, which has _bq_key, _bq_id (from the key argument) and _bq_row, any value that
-- holds what the kernel needs. It is read up to three times, so make it NOT MATERIALIZED.
-- Returns _bq_key, _bq_n (the group's rows) and _bq_row. A group that is small enough is returned whole.
-- Uses: _bq_blb_draw_by_key, _bq_blb_draw_by_value
CREATE OR REPLACE MACRO _bq_blb_draw(caller, source, key, cluster, options, subsets, min_size, max_size) AS TABLE
    WITH _bq_blb_counted AS (
        SELECT *, caller AS _bq_caller, options['seed'] AS _bq_seed,
            least(_bq_blb_count_draws(_bq_n, options, subsets, min_size, max_size) / _bq_n, 1) AS _bq_fraction
        FROM (SELECT _bq_key, count(*) AS _bq_n FROM query_table(source) GROUP BY _bq_key)
    ),
    _bq_blb_fractions AS MATERIALIZED (FROM _bq_hint_low_cardinality('_bq_blb_counted'))
    FROM query(
        'FROM _bq_blb_draw_by_' || CASE WHEN key IS NULL THEN 'value' ELSE 'key' END || '(' || _bq_literal(source)
        || ', ''_bq_blb_fractions'')'
    );

-- True, unless a sample holds far fewer keys than it would if they were unique. Rows that share a key, or have none,
-- are drawn all or not at all, which biases the sample.
CREATE OR REPLACE MACRO _bq_blb_is_key_unique(caller, key_count, row_count, fraction) AS
    CASE WHEN fraction < 1 AND coalesce(key_count, 0) < row_count * fraction - 7 * sqrt(row_count * fraction)
        THEN error(caller || ': key must name a unique column; got one whose values repeat or are NULL. '
            || 'Leave it out or, if rows that share a value belong together, pass it as cluster.')
        ELSE true
    END;

-- The CTE called sample, or an error unless its _bq_id is unique enough for each group's fraction.
CREATE OR REPLACE MACRO _bq_blb_check_sample(sample, fractions) AS TABLE
    FROM query_table(sample)
    WHERE (
        SELECT bool_and(_bq_blb_is_key_unique(_bq_caller, _bq_key_count, _bq_n, _bq_fraction))
        FROM query_table(fractions) AS _bq_group
        LEFT JOIN (
            SELECT _bq_key, count(DISTINCT _bq_id) AS _bq_key_count
            FROM query_table(sample) WHERE _bq_fraction < 1 GROUP BY _bq_key
        ) AS _bq_sampled ON _bq_group._bq_key IS NOT DISTINCT FROM _bq_sampled._bq_key
    );

CREATE OR REPLACE MACRO _bq_blb_draw_by_key(source, fractions) AS TABLE
    WITH _bq_blb_keyed AS MATERIALIZED (
        SELECT _bq_all._bq_key, _bq_n, _bq_row, hash(_bq_id) AS _bq_id, _bq_fraction
        FROM query_table(source) AS _bq_all
        JOIN query_table(fractions) AS _bq_group ON _bq_all._bq_key IS NOT DISTINCT FROM _bq_group._bq_key
        WHERE _bq_blb_hash_to_uniform(_bq_id, _bq_seed) < _bq_fraction
    )
    SELECT * EXCLUDE (_bq_id, _bq_fraction) FROM _bq_blb_check_sample('_bq_blb_keyed', fractions);

-- Equal rows must be counted, and counting them all would keep every distinct row. So rows are hashed into buckets,
-- a bucket is chosen with a probability in proportion to its size, and only the rows of the chosen ones are counted.
-- A chosen bucket gives about four rows, or more if it is large, and every row's probability is still its group's
-- fraction.
-- A group that gives a tenth of its rows or more is one bucket. There are at most 4 buckets for each draw, because a
-- GROUP BY that outgrows its memory spills an entry for nearly every row.
CREATE OR REPLACE MACRO _bq_blb_draw_by_value(source, fractions) AS TABLE
    WITH _bq_blb_numbered AS MATERIALIZED (
        SELECT *, row_number() OVER (ORDER BY _bq_key) AS _bq_number, CASE WHEN _bq_fraction < 0.1
            THEN least(_bq_n * least(sqrt(_bq_fraction) / 2, 4 * _bq_fraction), 4e9) ELSE 1
        END::UBIGINT AS _bq_buckets
        FROM query_table(fractions)
    ),
    _bq_blb_chosen AS MATERIALIZED (
        SELECT _bq_key, _bq_bucket, greatest(_bq_fraction, least(4 / _bq_size, 1)) AS _bq_rate
        FROM (SELECT _bq_bucket, count(*) AS _bq_size FROM _bq_blb_assign_buckets(source, '_bq_blb_numbered')
            GROUP BY ALL)
        -- Every bucket has its group. As an inner join, which coalesce() also prevents, this is far slower.
        LEFT JOIN _bq_hint_low_cardinality('_bq_blb_numbered') ON _bq_number = _bq_bucket >> 32
        WHERE coalesce(
            _bq_blb_hash_to_uniform(_bq_bucket & 4294967295, _bq_seed) < greatest(_bq_size / 4, 1) * _bq_fraction, true
        )
    )
    SELECT _bq_key, _bq_n, _bq_row
    FROM (
        SELECT *, unnest(range(_bq_blb_count_copies(_bq_copy_count, _bq_rate, _bq_row, _bq_seed)))
        FROM (
            SELECT _bq_bucket, _bq_rate, _bq_row, count(*) AS _bq_copy_count
            FROM _bq_blb_assign_buckets(source,
                '_bq_blb_numbered') JOIN _bq_hint_low_cardinality('_bq_blb_chosen') USING (_bq_bucket)
            GROUP BY ALL
        )
        JOIN _bq_hint_low_cardinality('_bq_blb_numbered') ON _bq_number = _bq_bucket >> 32
    );

-- Each row's bucket, with its group's number in the upper half: a GROUP BY of one integer is several times as fast.
CREATE OR REPLACE MACRO _bq_blb_assign_buckets(source, numbered) AS TABLE
    SELECT _bq_row, _bq_number * 4294967296 + (hash(_bq_row) % _bq_buckets)::BIGINT AS _bq_bucket
    FROM query_table(source) AS _bq_all
    JOIN query_table(numbered) AS _bq_group ON _bq_all._bq_key IS NOT DISTINCT FROM _bq_group._bq_key;
