import gzip
from datetime import date, datetime, time

import duckdb
import pytest
import xlsxwriter

from bayesql.cli.main import main

pytestmark = pytest.mark.slow


@pytest.fixture
def load(database_file, tmp_path, monkeypatch, capsys):
    """Write the files, run bayesql load, and give its exit status and everything that it printed."""
    monkeypatch.chdir(tmp_path)

    def load(files, *arguments):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main(["load", *(arguments or files), "--db", str(database_file)])
        return status, "".join(capsys.readouterr())

    return load


@pytest.fixture
def fetch(database_file):
    def fetch(query):
        with duckdb.connect(database_file, read_only=True) as con:
            return con.execute(query).fetchall()

    return fetch


def test_each_file_becomes_a_table_with_a_line_about_it(load, fetch, tmp_path):
    duckdb.execute("COPY (SELECT 'c' AS g) TO ?", [str(tmp_path / "c.parquet")])
    files = {"Q1 sales (2).CSV": "g,x\na,1\nb,NA\n", "b.tsv.gz": gzip.compress(b"g\tx\na\t1.5\n")}

    status, printed = load(files, *files, "c.parquet")

    assert status == 0
    assert printed.splitlines() == [
        "Q1_sales_2: 2 rows, 2 columns (1 VARCHAR, 1 BIGINT) from Q1 sales (2).CSV",
        "b: 1 row, 2 columns (1 VARCHAR, 1 DOUBLE) from b.tsv.gz",
        "c: 1 row, 1 column (1 VARCHAR) from c.parquet",
    ]
    assert fetch("FROM q1_sales_2") == [("a", 1), ("b", None)]


def test_json_rounds_nothing_and_guesses_no_order_of_day_and_month(load, fetch):
    line = '{"x": %s, "iso": "2024-02-01", "open": "02-01-2024", "at": "02-01-2024 10:00:00"}\n'

    load({"a.jsonl": line % 1 * 30_000 + line % 1.5})

    assert fetch("FROM a ORDER BY x DESC LIMIT 1") == [(1.5, date(2024, 2, 1), "02-01-2024", "02-01-2024 10:00:00")]


def test_a_directory_name_is_a_column_only_for_a_glob_of_parquet_or_json(load, fetch):
    files = {"year=2024/a.csv": "g,year\nx,1\n", "year=2024/b.json": '{"year": 1}', "year=2024/c.json": '{"x": 1}'}

    load(files, "year=2024/a.csv", "year=2024/b.json", "year=*/c.json")

    assert [fetch(f"FROM {table}") for table in "abc"] == [[("x", 1)], [(1,)], [(1, 2024)]]


def test_a_globs_hidden_files_are_counted_and_recoded_like_the_others(load, fetch):
    _, printed = load({"sales/1.csv": "x\n1\n", "sales/.2.csv": "x\n2\n"}, "sales/*.csv", "--encoding", "cp1252")

    assert "(2 files)" in printed and fetch("FROM sales ORDER BY x") == [(1,), (2,)]


def test_glob_makes_one_table_named_after_its_directory(load, fetch):
    _, printed = load({"sales/1.csv": "x\n1\n", "sales/2.csv": "x\n2\n"}, "sales/*.csv")

    assert "(2 files)" in printed
    assert fetch("FROM sales") == [(1,), (2,)]


@pytest.mark.parametrize("options", [[], ["--encoding", "cp1252"]])
def test_glob_with_a_later_column_is_rejected(load, fetch, options):
    status, printed = load({"sales/1.csv": "x\n1\n", "sales/2.csv": "x,y\n2,3\n"}, "sales/*.csv", *options)

    assert (status, fetch("SHOW TABLES")) == (1, [])
    assert 'has a column "y" that the first file lacks' in printed


def test_numbers_that_are_not_plain_among_files_that_are(load, fetch):
    load({"a.csv": "x\n1\n", "b.csv": "x,y\n2,1\nN/A,1\n", "c.csv": "x\n3\n"})

    assert fetch("FROM a UNION ALL SELECT x FROM b UNION ALL FROM c") == [(1,), (2,), (None,), (3,)]


def test_brackets_in_a_files_name_are_no_glob(load, fetch):
    load({"a[1].csv": "x\n1\n", "a1.csv": "x\n2\n"}, "a[1].csv", "--table", 'my "table"')

    assert fetch('FROM "my ""table"""') == [(1,)]


def test_title_and_formatted_values_need_no_option(load, fetch):
    content = "Report;;\n;;\ng;it's;d\na;1 234,5;Jan 31, 2024\nb;2,25;Feb 1, 2024\n"

    load({"plain.csv": "x\n1\n", "a.csv": content})

    assert fetch("FROM a") == [("a", 1234.5, date(2024, 1, 31)), ("b", 2.25, date(2024, 2, 1))]


@pytest.mark.parametrize("content", ["g,x\r\na,1\nb,2\r\n", "g,x\na,1\n   \nb,2\n", "g;x\n1,5;1,0\n2,5;2,0\n"])
def test_files_that_seem_ragged_and_are_not(load, fetch, content):
    load({"a.csv": content})

    assert fetch("SELECT x FROM a") == [(1,), (2,)]


@pytest.mark.parametrize("late", ["   \nb,2\n", "b,2\r\n"])
def test_late_line_of_spaces_or_line_end(load, fetch, late):
    load({"a.csv": "g,x\n" + "a,1\n" * 30_000 + late + "c,3\n"})

    assert fetch("SELECT count(*), sum(x) FROM a") == [(30_002, 30_005)]


def test_late_rows_are_loaded(load, fetch):
    load({"a.csv": "x,y,d\n" + "1,,01/02/2024\n" * 30_000 + "1.5,7,13/02/2024\n"})

    assert fetch("SELECT sum(x), sum(y), min(d) FROM a") == [(30_001.5, 7, date(2024, 2, 1))]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_windows_encodings(load, fetch, encoding):
    files = {"a.csv": "g,x\r\ncafé €,1\r\n".encode(encoding)}

    status, printed = load(files)
    assert status == 1
    assert "--encoding cp1252" in printed and "--encoding utf-16" in printed

    load(files, "a.csv", "--encoding", encoding)
    assert fetch("FROM a") == [("café €", 1)]


def test_encoding_leaves_quoted_line_ends_and_spaces_alone(load, fetch):
    load({"a.csv": 'g,x\r\n"é\r\n  \r\nb",1\r\n'.encode("cp1252")}, "a.csv", "--encoding", "cp1252")

    assert fetch("FROM a") == [("é\r\n  \r\nb", 1)]


def test_late_value_that_keeps_a_column_text_is_reported(load, fetch):
    _, printed = load({"a.csv": "zip,x\n" + "10001,$1\n" * 30_000 + "00501,free\n"})

    assert printed.splitlines()[1:] == ["  zip is text because of '00501'", "  x is text because of 'free'"]
    assert fetch("FROM a OFFSET 30000") == [("00501", "free")]


@pytest.mark.parametrize(("last", "expected"), [("9000,a,", ["x"]), ("9001,a,note", ["column0", "x", "column2"])])
def test_unnamed_columns_are_dropped_only_if_they_hold_nothing(load, fetch, last, expected):
    load({"a.csv": ",x,\n" + "".join(f"{number},a,\n" for number in range(1, 9000)) + last})

    assert [name for name, *_ in fetch("DESCRIBE a")] == expected


def test_workbook_follows_the_type_rules(load, fetch, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as workbook:
        workbook.add_worksheet("Notes").write_column(0, 0, ["note", "first"])
        sheet = workbook.add_worksheet("Q1 sales")
        sheet.write(0, 0, "Sales report")
        sheet.write_row(2, 0, ["zip", "n", "x", "paid", "day", "at", "clock"])
        sheet.write_row(3, 0, ["00501", 1, 1.25e-12, True])
        sheet.write_row(4, 0, [10001, "NA", 1.234, False])
        day_format = workbook.add_format({"num_format": "dd/mm/yyyy hh:mm"})
        sheet.write_row(3, 4, [date(2024, 2, 1), datetime(2024, 2, 1), time(9, 30)], day_format)
        sheet.write_row(4, 4, [date(2024, 2, 2), datetime(2024, 2, 1, 17, 5), time(17)], day_format)

    assert "sheet Notes" in load({}, "book.xlsx", "--table", "notes")[1]
    assert "only Notes, Q1 sales" in load({}, "book.xlsx", "--sheet", "Q2")[1]
    load({}, "book.xlsx", "--sheet", "Q1 sales")

    assert fetch("FROM book") == [
        ("00501", 1, 1.25e-12, True, date(2024, 2, 1), datetime(2024, 2, 1), time(9, 30)),
        ("10001", None, 1.234, False, date(2024, 2, 2), datetime(2024, 2, 1, 17, 5), time(17)),
    ]


def test_options_reach_the_reader(load, fetch):
    options = ["--no-header", "--date-format", "%m/%d/%Y", "--null", "?", "--decimal", ",", "--type", "column2=VARCHAR"]

    load({"a.csv": "02/01/2024;1,234;5\n02/02/2024;?;6\n"}, "a.csv", *options)

    assert fetch("FROM a") == [(date(2024, 2, 1), 1.234, "5"), (date(2024, 2, 2), None, "6")]


def test_a_table_is_replaced_only_on_request(load, fetch):
    load({"a.csv": "x\n1\n"})

    status, printed = load({"A.tsv": "x\n2\n"})
    assert (status, fetch("FROM a")) == (1, [(1,)])
    assert "--replace" in printed

    load({}, "A.tsv", "--replace")
    assert fetch("FROM a") == [(2,)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.csv", "d\n02/01/2024\n", "Pass --date-format %d/%m/%Y or --date-format %m/%d/%Y."),
        ("b.csv", "g,x\na,1\nb,2\nTotal,3\n", "Pass --total-row skip to leave it out"),
        ("b.csv", 'g,x\n"a,1\nb,2\n', "a quote is left open"),
        ("b.csv", "g,x\n" + "a,1\n" * 30_000 + "a,1,2\n", "the row 'a,1,2' has 3"),
        ("b.csv.gz", gzip.compress(b"x\n" + b"".join(b"%d\n" % n for n in range(50_000)))[:-5000], "b.csv.gz"),
        ("b.xlsx", "PK", "cannot read the workbook"),
        ("b.parquet", "nonsense", "b.parquet"),
        ("a.tsv", "x\n1\n", "would both be the table a"),
    ],
    ids=["dates", "total", "quote", "late ragged", "cut short", "excel", "corrupt", "same name"],
)
def test_one_bad_file_loads_nothing(load, fetch, name, content, message):
    status, printed = load({"a.csv": "x\n1\n", name: content})

    assert status == 1
    assert message in printed
    assert fetch("SHOW TABLES") == []


def test_missing_file_makes_no_database(tmp_path, capsys):
    assert main(["load", str(tmp_path / "a.csv"), "--db", str(tmp_path / "new.duckdb")]) == 1
    assert "There is no file" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
