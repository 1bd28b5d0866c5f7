-- Exactly sized, seeded samples in bounded memory. Each row or cluster gets a priority, a hash of its key or content,
-- so row
-- order and threads play no part. The lowest priorities of each group are chosen.

-- Hashing once leaves nearby seeds correlated.
CREATE OR REPLACE MACRO _bq_sample_compute_priority(identity, seed) AS
    hash(hash(_bq_make_hashable(identity), seed));

-- True, or an error if two passes over the source gave different checksums.
CREATE OR REPLACE MACRO _bq_sample_check_stable(caller, first_checksum, second_checksum) AS
    CASE WHEN first_checksum IS DISTINCT FROM second_checksum THEN error(
        caller || ': with key or cluster the source is read more than once, but its rows changed, as under USING SAMPLE '
        || 'or random(). Store it in a table, or a MATERIALIZED CTE, first.'
    ) ELSE true END;

-- For each group with a quota, the highest chosen priority. A histogram finds its bin, and only that bin is sorted.
-- Nothing assumes that priorities are uniform: those of an earlier sample with the same seed are not.
CREATE OR REPLACE MACRO _bq_sample_find_cutoffs(caller, priorities, n, fraction, seed, key, group_by) AS TABLE
    WITH _bq_sample_bins AS MATERIALIZED (
        SELECT _bq_key, _bq_priority >> 54 AS _bq_bin, count(*) AS _bq_count, bit_xor(_bq_priority) AS _bq_checksum
        FROM query_table(priorities) GROUP BY ALL
    ),
    _bq_sample_sizes AS (
        SELECT
            _bq_key, sum(_bq_count)::BIGINT AS _bq_size, _bq_size * fraction::DOUBLE AS _bq_exact_quota,
            _bq_sample_compute_priority(_bq_key, seed) AS _bq_tie_breaker, bit_xor(_bq_checksum) AS _bq_group_checksum
        FROM _bq_sample_bins GROUP BY _bq_key
    ),
    _bq_sample_quotas AS (
        -- Rounding each group alone could miss the total by far, so the largest remainders get the rows left over.
        SELECT _bq_key, _bq_group_checksum, CASE WHEN n IS NOT NULL
            THEN least(n, _bq_size) ELSE floor(_bq_exact_quota)::BIGINT + (
            row_number() OVER (ORDER BY round(_bq_exact_quota - floor(_bq_exact_quota), 9) DESC, _bq_tie_breaker)
            <= round(sum(_bq_size) OVER () * fraction::DOUBLE) - sum(floor(_bq_exact_quota)) OVER ()
        )::BIGINT END AS _bq_quota
        FROM _bq_sample_sizes
    ),
    _bq_sample_last_bins AS (
        SELECT _bq_key, _bq_group_checksum, _bq_bin AS _bq_last_bin, _bq_quota - (
            sum(_bq_count) OVER (PARTITION BY _bq_key ORDER BY _bq_bin ROWS UNBOUNDED PRECEDING) - _bq_count
        ) AS _bq_rank_in_bin
        FROM _bq_join_per_group('_bq_sample_bins', '_bq_sample_quotas', group_by)
        QUALIFY _bq_rank_in_bin BETWEEN 1 AND _bq_count
    ),
    _bq_sample_boundary AS (
        SELECT _bq_key, list_sort(list(_bq_priority) FILTER (_bq_priority >> 54 = _bq_last_bin)) AS _bq_priorities,
            any_value(_bq_rank_in_bin)::BIGINT AS _bq_rank_in_bin
        FROM _bq_join_per_group(priorities, '_bq_sample_last_bins', group_by)
        WHERE _bq_last_bin IS NOT NULL
        GROUP BY _bq_key
        HAVING _bq_sample_check_stable(caller, bit_xor(_bq_priority), any_value(_bq_group_checksum))
    )
    SELECT _bq_key, _bq_priorities[_bq_rank_in_bin] AS _bq_cutoff
    FROM _bq_sample_boundary
    WHERE _bq_check(
        caller, key, key IS NULL OR list_unique(_bq_priorities) = len(_bq_priorities),
        'key must name a column with no repeats',
        'To keep rows that share a value together, pass it as cluster.'
    ) IS NOT DISTINCT FROM key;

-- The CTE called rows, which reads source and has _bq_key, _bq_id and _bq_cluster, with _bq_chosen added.
CREATE OR REPLACE MACRO _bq_sample_mark_rows(
    caller, source, rows, n, fraction, seed, key, cluster, keep_duplicates, group_by
) AS TABLE
    WITH _bq_sample_by_key AS NOT MATERIALIZED (
        SELECT *, _bq_sample_compute_priority(_bq_id, seed) AS _bq_priority FROM query_table(rows)
    ),
    _bq_sample_hashed AS NOT MATERIALIZED (
        SELECT *, hash(UNPACK(_bq_make_hashable(COLUMNS(* EXCLUDE (_bq_key, _bq_id, _bq_cluster))))) AS _bq_content
        FROM query_table(rows)
    ),
    -- Parquet is cheap to read again. A view may differ next time, if only in a sum's last digit.
    _bq_sample_materialized AS MATERIALIZED (FROM _bq_sample_hashed),
    _bq_sample_stable AS NOT MATERIALIZED (
        FROM query_table(CASE WHEN source ILIKE '%.parquet' THEN '_bq_sample_hashed' ELSE '_bq_sample_materialized' END)
    ),
    -- Equal rows are numbered, or they would be taken all or none. Finding them first saves sorting the others.
    _bq_sample_duplicates AS MATERIALIZED (SELECT _bq_content FROM _bq_sample_stable GROUP BY ALL HAVING count(*) > 1),
    _bq_sample_copies AS MATERIALIZED (
        SELECT *, row_number() OVER (PARTITION BY _bq_content, _bq_key) AS _bq_copy
        FROM _bq_sample_stable SEMI JOIN _bq_sample_duplicates USING (_bq_content)
    ),
    _bq_sample_by_content AS NOT MATERIALIZED (
        SELECT *, _bq_sample_compute_priority(hash(_bq_content, _bq_copy), seed) AS _bq_priority
        FROM (
            SELECT *, 1::BIGINT AS _bq_copy FROM _bq_sample_stable ANTI JOIN _bq_sample_duplicates USING (_bq_content)
            UNION ALL FROM _bq_sample_copies
        )
    ),
    _bq_sample_by_duplicates AS NOT MATERIALIZED (
        SELECT *, _bq_sample_compute_priority(_bq_content, seed) AS _bq_priority FROM _bq_sample_stable
    ),
    _bq_sample_by_cluster AS NOT MATERIALIZED (
        SELECT *, _bq_sample_compute_priority(_bq_cluster, seed) AS _bq_priority FROM query_table(rows)
    ),
    _bq_sample_prioritized AS NOT MATERIALIZED (
        FROM query_table('_bq_sample_by_' || CASE
            WHEN cluster IS NOT NULL THEN 'cluster' WHEN keep_duplicates THEN 'duplicates'
            WHEN key IS NOT NULL THEN 'key' ELSE 'content'
        END)
    ),
    _bq_sample_row_cutoffs
        AS (FROM _bq_sample_find_cutoffs(caller, '_bq_sample_prioritized', n, fraction, seed, key, group_by)),
    _bq_sample_rows AS (
        SELECT *, (_bq_priority <= _bq_cutoff) IS TRUE AS _bq_chosen
        FROM _bq_join_per_group('_bq_sample_prioritized', '_bq_sample_row_cutoffs', group_by)
    ),
    -- A cluster that spans groups must not be split, so it counts in one: that with the fewest clusters.
    _bq_sample_clusters AS MATERIALIZED (
        SELECT _bq_priority, min({'clusters': _bq_clusters, 'key': _bq_key})['key'] AS _bq_key,
            sum(_bq_count) AS _bq_row_count
        FROM (
            SELECT *, count(*) OVER (PARTITION BY _bq_key) AS _bq_clusters
            FROM (SELECT _bq_key, _bq_priority, count(*) AS _bq_count FROM _bq_sample_prioritized GROUP BY ALL)
        )
        GROUP BY _bq_priority
    ),
    _bq_sample_cluster_cutoffs AS (
        FROM _bq_sample_find_cutoffs(caller, '_bq_sample_clusters', n, fraction, seed, NULL, group_by)
        WHERE _bq_sample_check_stable(
            caller, (SELECT sum(_bq_row_count * (_bq_priority >> 32)) FROM _bq_sample_clusters),
            (SELECT sum(_bq_priority >> 32) FROM _bq_sample_prioritized)
        )
    ),
    _bq_sample_cluster_rows AS (
        SELECT *, _bq_priority IN (
            SELECT _bq_priority FROM _bq_join_per_group('_bq_sample_clusters', '_bq_sample_cluster_cutoffs', group_by)
            WHERE _bq_priority <= _bq_cutoff
        ) AS _bq_chosen
        FROM _bq_sample_prioritized
    )
    FROM query_table(
        CASE WHEN cluster IS NOT NULL OR keep_duplicates THEN '_bq_sample_cluster_rows' ELSE '_bq_sample_rows' END
    );

CREATE OR REPLACE MACRO _bq_sample_check_fraction(caller, name, fraction) AS
    _bq_check(
        caller, fraction, (fraction BETWEEN 0 AND 1) IS TRUE, name || ' must be between 0 and 1', 'For 20%, pass 0.2.'
    )::DOUBLE;

-- A random sample of an exact size, without replacement: the same rows on every run, in whatever order they are stored.
-- Pass n, the rows to take from each group (all, if it has fewer), or fraction, the fraction to take from each.
-- key names a unique column; it makes large sources several times faster. cluster names a column whose rows are
-- taken together, and keep_duplicates does the same for equal rows; n and fraction then count clusters.
-- Returns: the chosen rows.
-- Example: FROM sample_rows('penguins', n := 2, group_by := ['species'])
CREATE OR REPLACE MACRO sample_rows(
    source, n := NULL, fraction := NULL, seed := 0, key := NULL, cluster := NULL, keep_duplicates := false,
    group_by := []
) AS TABLE
    WITH _bq_sample_source AS NOT MATERIALIZED (
        FROM query(_bq_rows_sql('sample_rows', source, group_by, MAP {'id': key, 'cluster': cluster}))
    )
    SELECT COLUMNS(_bq_user_columns())
    FROM _bq_sample_mark_rows(
        'sample_rows', source, '_bq_sample_source',
        CASE
            WHEN (n IS NULL) = (fraction IS NULL) THEN error(
                'sample_rows: pass one of n and fraction, such as n := 100 or fraction := 0.1.'
            )
            ELSE _bq_check(
                'sample_rows', n, n >= 0 AND n = trunc(n), 'n must be an integer number of rows',
                'For a proportion, pass fraction.'
            )
        END::BIGINT,
        CASE WHEN fraction IS NOT NULL THEN _bq_sample_check_fraction('sample_rows', 'fraction', fraction) END,
        _bq_check_seed('sample_rows', seed), key, cluster, keep_duplicates, group_by
    )
    WHERE _bq_chosen;

-- Splits rows into a training set and a test set, the same way on every run.
-- test is the fraction of each group that goes to the test set: pass the label as group_by to stratify. cluster names a
-- column whose rows must stay on one side, such as a user, and keep_duplicates does the same for equal rows; test is
-- then a fraction of the clusters. key names a unique column; it makes large sources several times faster.
-- Returns: the rows, plus is_test.
-- Example: SELECT species, is_test, count(*) AS n FROM split_rows('penguins', group_by := ['species']) GROUP BY ALL
CREATE OR REPLACE MACRO split_rows(
    source, test := 0.2, seed := 0, key := NULL, cluster := NULL, keep_duplicates := false, group_by := [], prefix := ''
) AS TABLE
    WITH _bq_sample_source AS NOT MATERIALIZED (
        FROM query(_bq_rows_sql('split_rows', source, group_by, MAP {'id': key, 'cluster': cluster}))
    ),
    _bq_sample_result AS (
        SELECT *, {'is_test': _bq_chosen} AS _bq_added
        FROM _bq_sample_mark_rows(
            'split_rows', source, '_bq_sample_source', NULL::BIGINT,
                _bq_sample_check_fraction('split_rows', 'test', test),
            _bq_check_seed('split_rows', seed), key, cluster, keep_duplicates, group_by
        )
    )
    FROM _bq_per_row('split_rows', '_bq_sample_result', ['is_test'], prefix);
