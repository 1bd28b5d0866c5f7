"""A stored level converts to the text of the equal value in another type, or is rejected."""

import duckdb
import pytest

from support import fetch_scalar, fetch_shell_rows

EQUAL_VALUES = [
    ("2.50::DECIMAL(6, 2)", "2.5::DOUBLE"),
    ("100::DOUBLE", "100::BIGINT"),
    ("1e-5::DOUBLE", "0.00001::DECIMAL(9, 7)"),
    ("0.1::DOUBLE", "0.1::FLOAT"),
    ("0", "-(0::DOUBLE)"),
    ("true", "1::UTINYINT"),
    ("0.0", "false"),
    ("'12'", "12"),
    ("'a'::ENUM('b', 'a')", "'a' COLLATE NOCASE"),
    ("DATE '2024-02-29'", "TIMESTAMP_NS '2024-02-29'"),
    ("TIMESTAMP '2024-02-29'", "DATE '2024-02-29'"),
    ("'infinity'::DATE", "'infinity'::TIMESTAMP"),
    ("TIMESTAMPTZ '2024-01-01 09:00:00+09'", "TIMESTAMPTZ '2023-12-31 19:00:00-05'"),
]
DIFFERENT_VALUES = [
    ("2.5", "2"),
    ("2.5", "3"),
    ("10", "1.0"),
    ("2", "true"),
    ("TIMESTAMP '2024-02-29 12:00'", "DATE '2024-02-29'"),
]


def build_match(fitted, source):
    converted = f"_bq_convert_level('f', 'x', _bq_format_level({fitted}), typeof({fitted}), typeof({source}))"
    return f"{converted} = _bq_format_level({source})"


@pytest.mark.slow
@pytest.mark.parametrize("old", [False, True], ids=["duckdb2.0", "duckdb1.5"])
def test_levels_match_if_and_only_if_their_values_are_equal(installed_file, old):
    matches = (build_match(*pair) for pair in EQUAL_VALUES + DIFFERENT_VALUES)
    columns = ", ".join(f"({match})::INTEGER AS c{index}" for index, match in enumerate(matches))

    [row] = fetch_shell_rows(installed_file, f"SET TimeZone = 'Asia/Kolkata'; SELECT {columns}", old)

    assert list(row.values()) == [1] * len(EQUAL_VALUES) + [0] * len(DIFFERENT_VALUES)


@pytest.mark.parametrize(
    ("fitted", "source", "types"),
    [
        ("true", "'Yes'", "BOOLEAN.*got VARCHAR"),
        ("'007'", "7", "VARCHAR.*got INTEGER"),
        ("9007199254740993", "1::DOUBLE", "BIGINT.*got DOUBLE"),
        ("0.1::FLOAT", "0.1::DOUBLE", "FLOAT.*got DOUBLE"),
        ("DATE '2024-01-01'", "now()", "DATE.*got TIMESTAMP WITH TIME ZONE"),
        ("DATE '2024-01-01'", "19723", "DATE.*got INTEGER"),
    ],
)
def test_types_that_cannot_match_are_named(stored_db, fitted, source, types):
    with pytest.raises(duckdb.Error, match=f"f: x has type {types}"):
        fetch_scalar(stored_db, f"SELECT {build_match(fitted, source)}")
