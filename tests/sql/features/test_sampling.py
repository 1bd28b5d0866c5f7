import duckdb
import pytest
from scipy.stats import chisquare

from support import fetch_rows, fetch_scalar, fetch_shell_rows

TABLE = "CREATE TABLE t AS SELECT i AS id, nullif(i % 10 // 7, 0) AS g, i // 25 AS person FROM range(5000) AS r(i)"


@pytest.fixture
def con(stored_db):
    stored_db.execute(TABLE)
    return stored_db


def fetch_ids(con, call):
    return set(fetch_scalar(con, f"SELECT coalesce(list(id), []) FROM {call}"))


@pytest.mark.parametrize("key", ["NULL", "'id'"])
@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("n := 7", [7, 7]),
        ("n := 2000", [1500, 2000]),
        ("n := 0", None),
        ("fraction := 0.1", [150, 350]),
        ("fraction := 1", [1500, 3500]),
    ],
)
def test_each_group_gets_its_exact_size(con, size, expected, key):
    sample = f"sample_rows('t', {size}, key := {key}, group_by := ['g'])"

    assert (
        fetch_scalar(
            con, f"SELECT list(n ORDER BY g) FROM (SELECT g, count(DISTINCT id) AS n FROM {sample} GROUP BY g)"
        )
        == expected
    )


def test_tiny_groups_still_add_up_to_the_fraction(con):
    con.execute("CREATE TABLE pairs AS SELECT id, id // 2 AS pair FROM t")

    result = fetch_scalar(
        con, "SELECT (count(*), count(DISTINCT pair)) FROM split_rows('pairs', group_by := ['pair']) WHERE is_test"
    )

    assert result == (1000, 1000)


@pytest.mark.parametrize("option", ["key := NULL", "key := 'id'", "cluster := 'person'"])
def test_only_the_seed_changes_the_sample(con, option):
    first = fetch_ids(con, f"sample_rows('t', fraction := 0.2, {option})")
    con.execute("CREATE TABLE shuffled AS FROM t ORDER BY hash(id); SET threads = 1")

    assert fetch_ids(con, f"sample_rows('shuffled', fraction := 0.2, {option})") == first
    # Independent samples share a fifth of their rows.
    assert 50 <= len(fetch_ids(con, f"sample_rows('t', fraction := 0.2, seed := 1, {option})") & first) <= 350


@pytest.mark.parametrize("key", ["NULL", "'id'"])
def test_every_part_of_the_table_is_equally_likely(con, key):
    counts = fetch_scalar(con, f"SELECT map_values(histogram(id // 250)) FROM sample_rows('t', 500, key := {key})")

    assert len(counts) == 20 and chisquare(counts).pvalue > 0.01


def test_equal_rows_are_drawn_one_by_one_unless_kept_together(con):
    con.execute("CREATE TABLE copies AS SELECT id % 5 AS x FROM t")

    counts = fetch_scalar(con, "SELECT map_values(histogram(x)) FROM sample_rows('copies', 500)")
    together = fetch_scalar(
        con, "SELECT map_values(histogram(x)) FROM split_rows('copies', keep_duplicates := true) WHERE is_test"
    )

    assert sum(counts) == 500 and len(counts) == 5 and chisquare(counts).pvalue > 0.01
    assert together == [1000]


@pytest.mark.parametrize("group_by", ["[]", "['g']"])
def test_a_cluster_is_not_split_even_across_strata(con, group_by):
    split = f"split_rows('t', cluster := 'person', group_by := {group_by})"

    sides = fetch_scalar(con, f"SELECT histogram(n) FROM (SELECT count_if(is_test) AS n FROM {split} GROUP BY person)")

    assert sides == {0: 160, 25: 40}


def test_a_sample_of_a_split_with_the_same_seed_is_exact(con):
    con.execute("CREATE TABLE training AS FROM split_rows('t', 0.5, key := 'id') WHERE NOT is_test")

    assert len(fetch_ids(con, "sample_rows('training', 10, key := 'id')")) == 10


def test_a_nondeterministic_view_is_read_once(con):
    con.execute("CREATE VIEW noisy AS SELECT id, random() FROM t")

    assert len(fetch_ids(con, "sample_rows('noisy', 100)")) == 100


def test_a_file_is_a_source(con, tmp_path):
    con.execute(f"COPY t TO '{tmp_path}/t.parquet'; COPY t TO '{tmp_path}/t.csv'")

    expected = fetch_ids(con, "sample_rows('t', 20)")

    assert fetch_ids(con, f"sample_rows('{tmp_path}/t.parquet', 20)") == expected
    assert fetch_ids(con, f"sample_rows('{tmp_path}/t.csv', 20)") == expected


@pytest.mark.parametrize("option", ["key := 'id'", "cluster := 'person'", "keep_duplicates := true"])
def test_an_older_client_makes_the_same_split(database_file, option):
    query = f"SELECT id FROM split_rows('t', 0.02, {option}, group_by := ['g']) WHERE is_test ORDER BY id"
    with duckdb.connect(database_file) as con:
        con.execute(TABLE)
        expected = fetch_rows(con, query)

    assert len(expected) == 100 and fetch_shell_rows(database_file, query, old=True) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sample_rows('t')", "pass one of n and fraction"),
        ("sample_rows('t', 5, 0.5)", "pass one of n and fraction"),
        ("sample_rows('t', 0.5)", "n must be an integer number of rows; got 0.5. For a proportion, pass fraction"),
        ("split_rows('t', 20)", "test must be between 0 and 1; got 20"),
        ("split_rows('t', seed := NULL)", "seed must be an integer"),
        ("split_rows('t', key := 'person')", "no repeats; got person. To keep rows .* cluster"),
        ("split_rows('t', cluster := 'persn')", '(?s)not found.*"person"'),
    ],
)
def test_bad_arguments_are_rejected(con, call, message):
    with pytest.raises(duckdb.Error, match=message):
        fetch_rows(con, f"FROM {call}")


@pytest.mark.parametrize("option", ["key := 'id'", "cluster := 'id'"])
def test_a_source_that_changes_between_passes_is_read_once_or_rejected(any_db, option):
    any_db.execute("CREATE TABLE ids AS SELECT range AS id FROM range(100000)")
    any_db.execute("CREATE VIEW v AS FROM ids USING SAMPLE 1000 ROWS")

    try:
        [(result,)] = any_db.sql(f"SELECT count_if(is_test) FROM split_rows('v', {option})").fetchall()
    except duckdb.Error as error:
        result = "rejected" if "its rows changed" in str(error) else error
    assert result in (200, "rejected")
