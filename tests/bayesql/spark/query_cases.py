"""The queries of the differential test: one for each construct of SQL that is translated, or rejected."""

TABLES = {
    "a": """FROM (VALUES (1, 'x', 2.5, DATE '2024-01-08'), (2, 'y', NULL, DATE '2024-01-09'), (2, 'X', -1, NULL),
        (NULL, NULL, 7.5, DATE '2024-01-15'), (4, 'x', 2.5, DATE '2024-01-01')) AS v(k, s, "Price", d)""",
    "b": "FROM (VALUES ('p', 2::BIGINT), ('q', 3), ('r', NULL), ('s', 1)) AS v(t, k)",
    "n": """FROM (VALUES (1, [1, NULL], {'u': 1, 'v': {'w': 'a'}}), (2, [1, 2], {'u': NULL, 'v': NULL}), (3, [], NULL),
        (4, NULL, {'u': 1, 'v': {'w': NULL}})) AS v(i, l, r)""",
}
PARAMETERS = {"step": 1, "names": ["it's", "a, b", None], "since": "2024-01-02", "limit": 7.6}
QUERIES = {
    "functions that Spark defines differently": """
        SELECT date_part('dow', d), price // 2, substr(s || 'bc', 0, 2), left(s || 'bc', -1),
            d - DATE '2023-12-31' AS e, (SELECT quantile(x, 0.6) FROM (VALUES (1), (2), (4), (10)) AS v(x)) AS q
        FROM a ORDER BY ALL""",
    "constants": r"""
        SELECT 7.5 // 2, [[1, NULL], []], {'a': MAP {'k': 1.5}}, 'x${env:HOME}\n''' AS "${env:HOME}", NULL AS nothing,
            'a'::BLOB AS b, -0e0 / 0, TIMESTAMPTZ '2013-11-03 01:30:00' AS t, 1e308 * 10, strip_accents('é'),
            typeof(k + 1.5), current_date > d AS is_past
        FROM a ORDER BY d NULLS FIRST""",
    "operators": """
        SELECT -k ^ 2, k = 2 IS NULL, NOT k > 1 AND s = 'x', s || k + 1, k & 3 + 1, k NOT IN (1, NULL),
            k NOT BETWEEN 2 AND 3, (k > 1) IS TRUE, CASE k WHEN 1 THEN 0.5 WHEN 2 THEN k END, s.upper(),
            d > '2024-01-08', s SIMILAR TO '[xy]', extract(year FROM d), trim(BOTH 'x' FROM s), position('y' IN s),
            d + INTERVAL (k) DAY, ifnull(s, 'none'), s NOT ILIKE 'X%',
            (d + INTERVAL 3 MINUTE) - d::TIMESTAMP > INTERVAL (k) MINUTE AS is_longer
        FROM a ORDER BY k, s""",
    "deep nesting": f"SELECT {'floor(' * 12}price::DOUBLE{' / 0.7)' * 12} AS x FROM a ORDER BY 1",
    "aliases": """
        SELECT k * 2 AS twice, twice + 1 AS odd, -k AS k, k AS original, PRICE FROM a WHERE odd > 3 ORDER BY k, s""",
    "stars": """
        SELECT a.* EXCLUDE (d) REPLACE (lower(s) AS s) RENAME (k AS key), r.*, * EXCLUDE (a.k, s, l, r)
        FROM a JOIN n ON k = i ORDER BY a.price, d""",
    "duplicate names": "FROM (SELECT a.k, b.k, t FROM a, b WHERE a.k < b.k) ORDER BY ALL",
    **{
        f"{kind} join": f"FROM b {kind} JOIN a USING (k) ORDER BY ALL"
        for kind in ("INNER", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI")
    },
    "nested joins": """
        SELECT k, a.k AS left_key, b.k AS right_key, i
        FROM n LEFT JOIN (a NATURAL FULL JOIN b) ON i = k ORDER BY ALL""",
    "group by": """
        SELECT k % 2 AS parity, lower(s), sum(price) AS price, count(DISTINCT k), avg(DISTINCT k),
            parity + count(*) AS n
        FROM a GROUP BY parity, 2 HAVING price > 0 OR max(d) IS NULL ORDER BY -sum(k), 1, 2""",
    "group by all": """
        SELECT s, 1 AS one, count(*) AS n, n * 2 AS twice FROM a GROUP BY ALL ORDER BY ALL""",
    "window over groups": "SELECT s, count(*) / sum(count(*)) OVER () AS fraction FROM a GROUP BY s ORDER BY s",
    "grouping sets": """
        SELECT k, s, grouping(k, s) AS level, sum(k) AS total FROM a GROUP BY CUBE (k, s) ORDER BY ALL DESC""",
    "no rows": "SELECT count(*), sum(k), list(k), string_agg(s), median(k) FROM a WHERE k > 9",
    "rollup of no rows": "SELECT k, count(*) FROM a WHERE k > 9 GROUP BY ROLLUP (k)",
    "ordered aggregates": """
        SELECT list(s ORDER BY price DESC, k) AS l, first(s ORDER BY k NULLS FIRST) AS f, last(k ORDER BY d) AS z,
            string_agg(s, '-' ORDER BY d DESC) AS g, string_agg(DISTINCT s, '' ORDER BY s) AS u,
            percentile_cont(0.3) WITHIN GROUP (ORDER BY k) AS p
        FROM a""",
    "window frames": """
        SELECT k, s, sum(price) OVER (ORDER BY k) AS running, count(*) OVER (PARTITION BY s) AS n,
            sum(k) OVER (ORDER BY k DESC RANGE BETWEEN 1 PRECEDING AND 2 FOLLOWING) AS nearby,
            sum(k) OVER (ORDER BY d RANGE INTERVAL 7 DAY PRECEDING) AS weekly, rank() OVER (ORDER BY k) AS tied,
            sum(k) FILTER (s = 'x') OVER (ORDER BY d ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS remaining,
            last_value(price IGNORE NULLS) OVER (ORDER BY d) AS filled,
            lag(price IGNORE NULLS) OVER (ORDER BY d) AS previous
        FROM a ORDER BY k, s""",
    "qualify": "SELECT s, row_number() OVER (PARTITION BY k ORDER BY s DESC) AS r FROM a QUALIFY r = 1 ORDER BY k",
    "distinct": "SELECT DISTINCT s, price FROM a ORDER BY s DESC LIMIT 2 OFFSET 1",
    "distinct on": "SELECT DISTINCT ON (s) s, k FROM a ORDER BY s, d",
    "set operations": """
        (SELECT k FROM a UNION ALL SELECT price FROM a EXCEPT ALL SELECT k FROM b)
        UNION (SELECT k FROM a INTERSECT SELECT k FROM b) ORDER BY k DESC""",
    "union by name": "FROM a UNION ALL BY NAME FROM b ORDER BY ALL",
    "subqueries": """
        SELECT k, (SELECT max(t) FROM b WHERE b.k = a.k) AS t, k IN (SELECT k FROM b) AS is_in,
            k NOT IN (SELECT k FROM b WHERE t < 'r') AS is_out, (SELECT count(*) FROM b WHERE b.k > a.k) AS n
        FROM a WHERE EXISTS (FROM n WHERE i = k) OR s IS NULL ORDER BY k, s""",
    "not in a list with NULL": "SELECT count(*) FROM a WHERE k NOT IN (SELECT k FROM b)",
    "ctes": """
        WITH a(key) AS (FROM a WHERE k > 1), c AS (SELECT x.key, y.s FROM a AS x JOIN a AS y ON x.key < y.key)
        FROM c ORDER BY ALL""",
    "table functions": "FROM range(2) AS r(i), generate_series(3, 1, -2), unnest(['a', NULL]) AS u(x) ORDER BY ALL",
    "nested values": """
        SELECT r.v.w, r['u'], {'i': i, 'first': l[1]} AS s, list_transform(l, lambda x: x / i) AS t,
            list_filter(l, lambda x: x > 1) AS f, l::DOUBLE[] AS d
        FROM n ORDER BY i""",
    "order of lists": "SELECT i FROM n ORDER BY l DESC",
    "order of structs": "SELECT i FROM n ORDER BY r",
    "unnest": "SELECT i, unnest(l) AS x, unnest(r, recursive := true) FROM n ORDER BY i, x",
    "lateral unnest": "SELECT i, x FROM n, unnest(l) AS u(x) ORDER BY ALL",
    "parameters": "SELECT k + $step AS k, $names AS names FROM a WHERE d >= $since AND price < $limit ORDER BY 1",
}
# For each query, how its error starts.
REJECTED_QUERIES = {
    "SELECT random() FROM a": "random()",
    "SELECT hash(k) FROM a": "hash(INTEGER)",
    "SELECT mode(k) FROM a": "mode(INTEGER)",
    "SELECT median(price) FROM a": "median(DECIMAL",
    "SELECT list(DISTINCT k) FROM a": "list(INTEGER) with DISTINCT",
    "SELECT date_part('century', d) FROM a": "date_part('century', DATE)",
    "SELECT strftime(d, '%U') FROM a": "The strftime specifier %U",
    "SELECT strptime(s, '%b %Y') FROM a": "The strptime format %b %Y",
    "SELECT regexp_matches(s, '(?i)x') FROM a": "The regular expression (?i)x",
    "SELECT regexp_matches(s, '[[:alpha:]]') FROM a": "The regular expression [[:alpha:]]",
    "SELECT regexp_matches(s, s) FROM a": "regexp_matches(VARCHAR, VARCHAR)",
    "SELECT regexp_replace(s, 'x*', '-', 'g') FROM a": "regexp_replace(VARCHAR, 'x*', '-', 'g')",
    "SELECT (k / 3)::VARCHAR FROM a": "The cast from DOUBLE to VARCHAR",
    "SELECT k::UTINYINT FROM a": "The type UTINYINT",
    "SELECT s = k FROM a": "Mixing VARCHAR and INTEGER",
    "SELECT price::DECIMAL(38, 9) * price FROM a": "*(DECIMAL(38,9), DECIMAL",
    "SELECT d::TIMESTAMP - d::TIMESTAMP AS gap FROM a": "The INTERVAL column gap",
    "SELECT l = [1] FROM n": "=(INTEGER[]",
    "SELECT l[1:2] FROM n": "The expression l[1:2]",
    "SELECT unnest(l), unnest([1]) FROM n": "A second unnest",
    "SELECT s COLLATE nocase FROM a": "The expression s COLLATE",
    "SELECT COLUMNS('k') FROM a": "COLUMNS('k')",
    "SELECT k > ALL (SELECT k FROM b) FROM a": "The subquery",
    "SELECT row_number() OVER () FROM a": "row_number over rows in no order",
    "SELECT sum(k) OVER (ORDER BY k GROUPS 1 PRECEDING) FROM a": "A window frame of GROUPS",
    "FROM a USING SAMPLE 2": "USING SAMPLE",
    "FROM a ASOF JOIN b USING (k)": "ASOF",
    "FROM a POSITIONAL JOIN b": "POSITIONAL",
    "FROM a LIMIT 10%": "A percentage",
    "FROM a UNPIVOT (v FOR name IN (k))": "PIVOT",
    "WITH RECURSIVE r AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM r WHERE i < 3) FROM r": "WITH RECURSIVE",
}
