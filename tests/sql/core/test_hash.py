"""Hashes distinguish the same rows as SQL equality does, in every client."""

import pytest

from support import fetch_shell_rows

pytestmark = pytest.mark.slow

# A type, two of its values, and whether SQL finds them equal.
PAIRS = [
    ("VARCHAR", "'Abé'", "'abé'", False),
    ("VARCHAR COLLATE NOCASE", "'Abé'", "'abé'", True),
    ("VARCHAR COLLATE NOCASE", "'abe'", "'abé'", False),
    ("VARCHAR COLLATE NOACCENT", "'abe'", "'abé'", True),
    ("VARCHAR COLLATE NOCASE.NOACCENT", "'ABE'", "'abé'", True),
    ("VARCHAR COLLATE NFC", "'é'", "'e' || chr(769)", True),
    ("INTERVAL", "'2 days'", "'2 months'", False),
    ("INTERVAL", "'1 day'", "'24 hours'", True),
    ("HUGEINT", "0", "-1", False),
    ("DECIMAL(38, 0)", "0", "-1", False),
    ("DOUBLE", "0", "-(0::DOUBLE)", True),
    ("INTEGER[]", "[0]", "[0, 0]", False),
    ("DOUBLE[]", "[0]", "[-(0::DOUBLE)]", True),
    ("MAP(INTEGER, INTEGER)", "MAP {0: 0}", "MAP {}", False),
    ("STRUCT(a HUGEINT)", "{'a': 0}", "{'a': -1}", False),
]


def test_hashes_agree_with_equality_and_between_versions(installed_file):
    setup = "".join(
        f"CREATE TEMP TABLE t{index}(x {type_name}); INSERT INTO t{index} VALUES ({first}), ({second});"
        for index, (type_name, first, second, _) in enumerate(PAIRS)
    )
    query = " UNION ALL ".join(
        f"""SELECT {index} AS i, min(x) = max(x) AS is_equal, count(DISTINCT _bq_hash(x)) = 1 AS has_equal_hash,
            count(DISTINCT hash(_bq_make_hashable(x), 1)) = 1 AS has_equal_row_hash, min(_bq_hash(x))::VARCHAR AS hash
        FROM t{index}"""
        for index in range(len(PAIRS))
    )

    new, old = (fetch_shell_rows(installed_file, f"{setup} {query} ORDER BY i", old) for old in (False, True))

    assert new == old
    for name in ("is_equal", "has_equal_hash", "has_equal_row_hash"):
        assert [row[name] for row in new] == [is_equal for *_, is_equal in PAIRS]


@pytest.mark.parametrize("old", [False, True], ids=["duckdb2.0", "duckdb1.5"])
def test_sampling_follows_equality(installed_file, old):
    rows = fetch_shell_rows(
        installed_file,
        """CREATE TEMP TABLE visits(name VARCHAR COLLATE NOCASE);
        INSERT INTO visits SELECT unnest(['user' || i, 'USER' || i]) FROM range(100) r(i);
        CREATE TEMP TABLE spans AS SELECT unnest([INTERVAL 2 DAY, INTERVAL 2 MONTH]) AS span;
        SELECT
            (SELECT count(DISTINCT (lower(name), is_test)) FROM split_rows('visits', cluster := 'name')) AS sides,
            (SELECT count(*) FROM sample_rows('spans', n := 1, keep_duplicates := true)) AS sampled""",
        old,
    )

    assert rows == [{"sides": 100, "sampled": 1}]
