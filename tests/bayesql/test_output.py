import csv
import datetime
import zipfile
from xml.etree import ElementTree

import duckdb
import pytest

from support import fetch_scalar


def read_cells(path):
    """Return the sheet's rows, with a str for a text cell and a float for any other."""
    with zipfile.ZipFile(path) as archive:
        sheet = ElementTree.fromstring(archive.read("xl/worksheets/sheet1.xml"))
    assert sheet.find(".//{*}f") is None and sheet.find(".//{*}hyperlink") is None
    return [
        [(str if cell.get("t") == "inlineStr" else float)("".join(cell.itertext())) for cell in row]
        for row in sheet.iterfind(".//{*}row")
    ]


@pytest.mark.parametrize("extension", ["csv", "tsv", "json", "jsonl", "parquet"])
def test_output_file_round_trips(call_cli, tmp_path, extension):
    path = tmp_path / f"it's.{extension}"

    call_cli("query", "SELECT 'é,\"' AS a, 0.1::DOUBLE / 3 AS b", "--output", path)

    assert fetch_scalar(duckdb.connect(), "SELECT t FROM query_table(?) t", [f'"{path}"']) == {"a": 'é,"', "b": 0.1 / 3}


@pytest.mark.parametrize("extension", ["csv", "json", "parquet", "md", "xlsx"])
def test_failed_query_reports_its_error_and_keeps_the_old_output(call_cli, tmp_path, extension):
    duckdb.connect("plain.duckdb").execute("CREATE TABLE t AS SELECT 'abc' AS x").close()
    (path := tmp_path / f"out.{extension}").write_text("old")

    process = call_cli("query", "SELECT x::INT FROM t", "--db", "plain.duckdb", "--output", path)

    assert "Could not convert string 'abc'" in process.stderr
    assert path.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_failed_check_is_reported_in_csv_format(call_cli, database_file):
    process = call_cli("query", "SELECT beta_posterior(true, level := 95)", "--db", database_file, "--format", "csv")

    assert process.stderr == "bayesql: beta_posterior: level must be between 0 and 1; got 95. For 95%, pass 0.95.\n"


def test_output_never_replaces_the_database(call_cli, database_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    original = database_file.read_bytes()

    process = call_cli("query", "SELECT 1", "--db=~/test.duckdb", "--format", "csv", "--output", "test.duckdb")

    assert "would replace the database" in process.stderr
    assert database_file.read_bytes() == original


def test_csv_escapes_formulas(call_cli):
    query = """SELECT unnest(['=1+1', ' @x', '-2+3', '-2', 'a=b']) AS "=h", -1 AS x"""

    escaped = list(csv.reader(call_cli("query", query, "--format", "csv").stdout.splitlines()))
    verbatim = call_cli("query", query, "--format", "csv", "--verbatim").stdout

    assert [row[0] for row in escaped] == ["'=h", "'=1+1", "' @x", "'-2+3", "-2", "a=b"]
    assert escaped[1][1] == "-1"
    assert "'" not in verbatim


def test_markdown_escapes_text_and_aligns_numbers(call_cli):
    query = "FROM (VALUES ('a|*b*', 1 / 3), ('<i>' || chr(10) || '_x', 12345678.9), (NULL, NULL)) t(arm_name, lift)"

    assert call_cli("query", query, "--format", "markdown").stdout.splitlines() == [
        r"| arm_name     |     lift |",
        r"| ------------ | -------: |",
        r"| a\|\*b\*     | 0.333333 |",
        r"| \<i\><br>\_x | 12345679 |",
        r"|              |          |",
    ]
    assert repr(1 / 3) in call_cli("query", query, "--format", "markdown", "--verbatim").stdout


def test_xlsx_keeps_text_as_text(call_cli):
    texts = ["=1+1", "{=A1}", "00501", "https://example.com", "<r><t>x</t></r>", "é\n&", "1e5"]

    call_cli(
        "query",
        'SELECT unnest($texts::JSON::VARCHAR[]) AS "=h"',
        "--param",
        f"texts={texts}".replace("'", '"'),
        "--output",
        "a.xlsx",
    )

    assert read_cells("a.xlsx") == [["=h"], *([text] for text in texts)]


def test_xlsx_writes_as_text_what_excel_would_change(call_cli):
    call_cli(
        "query",
        """SELECT 0.25::DOUBLE, 123456789012345, 1234567890123456789, 1.50, 'inf'::DOUBLE, true,
               DATE '2024-03-01', DATE '1850-01-01', TIMESTAMP '2024-03-01 12:00', [1, 2], NULL""",
        *["--output", "a.xlsx"],
    )

    serial = (datetime.date(2024, 3, 1) - datetime.date(1899, 12, 30)).days
    expected = [
        0.25,
        123456789012345,
        "1234567890123456789",
        1.5,
        "inf",
        1,
        serial,
        "1850-01-01",
        serial + 0.5,
        "[1, 2]",
    ]
    assert read_cells("a.xlsx")[1] == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [("SELECT true FROM range(2_000_000)", "at most 1,048,575 rows"), ("SELECT repeat('a', 40_000)", "got 40,000")],
)
def test_xlsx_rejects_what_does_not_fit(call_cli, tmp_path, query, message):
    assert message in call_cli("query", query, "--output", "a.xlsx").stderr
    assert list(tmp_path.iterdir()) == []
