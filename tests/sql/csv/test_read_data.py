"""Each expected value is what the file's author wrote."""

import gzip
import re
from datetime import UTC, date, datetime, time

import duckdb
import pytest

from bayesql import connection
from support import DATA, ShellError, fetch_shell_rows

pytestmark = pytest.mark.slow

CLEAN = "g,x,n\na,1.5,10\nb,2.25,20\n"
CLEAN_ROWS = [{"g": "a", "x": 1.5, "n": 10}, {"g": "b", "x": 2.25, "n": 20}]
MANY = 3000  # more rows than the head and the sniffer's first chunk


@pytest.fixture(scope="module")
def con():
    """Outside a transaction, so that it outlives an error."""
    with connection.register(duckdb.connect(), only=["read_data"]) as con:
        yield con


@pytest.fixture
def read_rows(con, tmp_path):
    """Write content, or a dict of files for a glob, and return read_data's rows."""

    def read_rows(content, options="", name="file.csv"):
        for file, text in (content if isinstance(content, dict) else {name: content}).items():
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        path = tmp_path / ("*.csv" if isinstance(content, dict) else name)
        con.execute(f"CREATE OR REPLACE TABLE t AS FROM read_data(?{options and ', ' + options})", [str(path)])
        return con.table("t").to_arrow_table().to_pylist()

    return read_rows


def get_column(rows, name="x"):
    return [row[name] for row in rows]


def make_file(*values):
    return "g;h;i;x\n" + "".join(f"a;b;c;{value}\n" for value in values)


def test_flights_as_r_wrote_them(db):
    db.execute("CREATE TABLE read AS FROM read_data(?)", [str(DATA / "flights.csv.gz")])

    counts = db.sql("SELECT count(*), count(arr_delay), count_if(arr_delay > 15) FROM read").fetchall()
    assert counts == [(336_776, 327_346, 77_630)]
    # The sample table is DuckDB's own reading, told about NA. Comparing by position also checks the order.
    assert db.sql("FROM read POSITIONAL JOIN flights WHERE read IS DISTINCT FROM flights").fetchall() == []


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,,\n"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN,
        "Sales report\n\n" + CLEAN,
        "# made by a script, version 2\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        re.sub(r"([^,\n]+)", r'"\1"', CLEAN),
        'g,x,n\na,"1,5",10\nb,"2,25",20\n',
        '"","g","x","n"\n"1","a",1.5,10\n"2","b",2.25,2e+01\n',
        ",g,x,n\n0,a,1.5,10\n1,b,2.25,20\n",
        "Report,,\n,,\n" + CLEAN,
        "Exported,today\n" + CLEAN,
        "# a comment, of many\n" * 60 + CLEAN,
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("10\n", "10\n   \n"),
    ],
    ids=repr,
)
def test_ordinary_variants_give_the_clean_result(read_rows, content):
    assert read_rows(content) == CLEAN_ROWS


def test_compressed_file_with_an_awkward_name(read_rows):
    assert read_rows(gzip.compress(CLEAN.encode()), name="it's (2).csv.gz") == CLEAN_ROWS


def test_glob_takes_types_from_several_files(read_rows):
    assert get_column(read_rows({"1.csv": "g,x\na,1\n", "2.csv": "g,x\nb,2.5\n"})) == [1, 2.5]


def test_glob_matches_columns_by_name(read_rows):
    assert read_rows({"1.csv": "g,x,n\na,1.5,10\n", "2.csv": "g,n,x\nb,20,2.25\n"}) == CLEAN_ROWS


@pytest.mark.parametrize("rows_each", [1, 30_000])
@pytest.mark.parametrize("more", ["", ",text"])
def test_glob_keeps_the_order_of_its_files(database_file, tmp_path, rows_each, more):
    files = 8
    for file in range(files):
        lines = (f"{file * rows_each + row}{more}\n" for row in range(rows_each))
        (tmp_path / f"{file}.csv").write_text(f"x{more}\n" + "".join(lines))
    query = f"SET threads = 8; SELECT x FROM read_data('{tmp_path}/*.csv')"

    for old in (False, True):
        assert get_column(fetch_shell_rows(database_file, query, old)) == list(range(files * rows_each))


@pytest.mark.parametrize(
    ("last", "options", "message"),
    [
        ("g,x,n,it's\nc,1,2,\nd,1,2,3\n", "", r"""later file has a column "it's" that the first file lacks"""),
        ("z,g,x,n\nv,c,1,2\n", "sample_size := -1", r"""later file has a column "z" """),
        ("g,x,n,x\nc,1,2,3\n", "", r"""later file has a column "x_1" """),
        ("c,1,2,3\n", "header := false", r"""later file has a column "column3" """),
        ("g,x\nc,1\n", "", r"""(?s)last.csv.*"n" is missing"""),
    ],
)
def test_glob_rejects_a_file_with_other_columns(read_rows, last, options, message):
    # More files than the sniffer looks at.
    files = {f"{number}.csv": "a,1,2\n" if "header" in options else CLEAN for number in range(12)}

    with pytest.raises(duckdb.Error, match=message):
        read_rows(files | {"last.csv": last}, options)


def test_r_layout_distinguishes_na_from_quoted_na(read_rows):
    rows = read_rows('"","x","cc"\n"1",1.5,"NA"\n"2",NA,NA\n"3",2,"DE"\n')

    assert rows == [{"x": 1.5, "cc": "NA"}, {"x": None, "cc": None}, {"x": 2.0, "cc": "DE"}]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("x,n\nEU,1\nNA,\n,3\n", "", ["EU", "NA", None]),
        ("x,n\nmale,1\nNA,NA\n", "", ["male", None]),
        ("x,n\nNA,1\n" + "male,1\n" * 50 + "male,NA\n", "", [None] + ["male"] * 51),
        ("x,gdp\nNA,12\nUS,NA\n", "", ["NA", "US"]),
        ('"x","n"\n"male",1\nNA,2\n', "", ["male", None]),
        ("x,n\nmale,1\nNA,2\n", "nulls := ['NA']", ["male", None]),
        ('"x","n"\n"male","1"\n"NA","NA"\n', "", ["male", "NA"]),
        ("x,n\nAsia,1\nNA,NA\n", "nulls := []", ["Asia", "NA"]),
        ("x,n\nnull,1\nN/A,2\n?,3\n", "nulls := ['?']", ["null", "N/A", None]),
        ('x,n\n1,1\n"",2\nn/a,3\nNaN,4\n"NA",5\n', "", [1, None, None, None, None]),
        ("x,n\n1,1\n-999,2\n?,3\n", "nulls := ['-999', '?']", [1, None, None]),
        ('x\n1\n""\n2\n', "", [1, None, 2]),
    ],
)
def test_missing_values(read_rows, content, options, expected):
    assert get_column(read_rows(content, options)) == expected


def test_row_names_that_are_names_are_kept(read_rows):
    assert read_rows('"","mpg"\n"Valiant",18.1\n') == [{"column0": "Valiant", "mpg": 18.1}]


@pytest.mark.parametrize(
    "names",
    [["EU", "NA", "null"], ["column1", "column2"], ['a "b"', "select", "x,y", "é DOUBLE)", "'; --"], ["a\nb", "c"]],
)
def test_any_name_is_kept(read_rows, names):
    header = ",".join('"' + name.replace('"', '""') + '"' if re.search('[",\n]', name) else name for name in names)

    assert read_rows(header + "\n" + ",".join(" v" for _ in names) + "\n") == [dict.fromkeys(names, "v")]


def test_years_may_be_names(read_rows):
    assert read_rows("country,2020,2021\nPeru,1,2\n") == [{"country": "Peru", "2020": 1, "2021": 2}]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["1,5", "0,25", "1,234"], "", [1.5, 0.25, 1.234]),
        (["1.234,5", "1.234"], "", [1234.5, 1234]),
        (["1,234.5", "1,234", "-1,000,000"], "", [1234.5, 1234, -1e6]),
        (["1,234", "5"], "decimal := ','", [1.234, 5]),
        (["1,234", "5"], "decimal := '.'", [1234, 5]),
        (["1.234", "5"], "decimal := ','", [1234, 5]),
        (["$1,200.50", "($3.25)", "1'000"], "", [1200.5, -3.25, 1000]),
        (["$1,200", "$5"], "", [1200, 5]),
        (["12.5%", "-3%"], "", [0.125, -0.03]),
        (["+1.5", "2.25-", "\u22123"], "", [1.5, -2.25, -3]),
        (["$1.50", "€2"], "", ["$1.50", "€2"]),
        (["$1.50", "€2"], "types := {'x': 'double'}", [1.5, 2]),
        (["007", "1,000.0"], "types := {'x': 'BIGINT'}", [7, 1000]),
        (["1,5", "2.5"], "", ["1,5", "2.5"]),
        (["1", "2", "#DIV/0!"], "", ["1", "2", "#DIV/0!"]),
        (["2024_01", "7"], "", ["2024_01", "7"]),
        (["F", "F"], "", ["F", "F"]),
        (["31/01/2024", "01/31/2024"], "", ["31/01/2024", "01/31/2024"]),
        (["2024-01-01", "2024-02-30"], "", ["2024-01-01", "2024-02-30"]),
        (["1/31/52", "1/31/99"], "", ["1/31/52", "1/31/99"]),
        (["20240131"], "types := {'x': 'DATE'}, date_format := '%Y%m%d'", [date(2024, 1, 31)]),
        (
            ["2024-01-31T10:00:00Z", "2024-01-31T10:00:00+01:00"],
            "",
            [datetime(2024, 1, 31, hour, tzinfo=UTC) for hour in (10, 9)],
        ),
        (["2024-01-31 10:00:00 -0500"], "", [datetime(2024, 1, 31, 15, tzinfo=UTC)]),
        (["1\xa0234,5 €", "12,5 %"], "types := {'X': 'DOUBLE'}, delimiter := ';'", [1234.5, 0.125]),
        (["9007199254740993", "1"], "", [2**53 + 1, 1]),
        (["12345678901234567890123", "1"], "", [12345678901234567890123, 1]),
        (["00501", *map(str, range(10001, 10020))], "", ["00501", *map(str, range(10001, 10020))]),
        (["1", "2", "3+"], "types := {'x': 'VARCHAR'}", ["1", "2", "3+"]),
        (["0001-01-01", "9999-12-31"], "", [date.min, date.max]),
        (["inf", "1.5"], "", [float("inf"), 1.5]),
        (["1", "-Inf"], "", [1, -float("inf")]),
        (["TRUE", "FALSE", "NA"], "", [True, False, None]),
        (["10:30:00", "23:00:00"], "", [time(10, 30), time(23)]),
        (["caf\u00e9", "cafe\u0301", " tea "], "", ["café", "café", "tea"]),
    ],
)
@pytest.mark.parametrize("copies", [1, 40], ids=["head", "sniffed"])
def test_value_formats_are_parsed(read_rows, values, options, expected, copies):
    assert get_column(read_rows(make_file(*values * copies), options)) == expected * copies


@pytest.mark.parametrize(
    ("spelling", "options"),
    [
        *[(spelling, "") for spelling in ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"]],
        *[(spelling, "") for spelling in ["%d %b %Y", "%d-%b-%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"]],
        *[(spelling, "") for spelling in ["%m/%d/%Y %I:%M:%S %p", "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S"]],
        *[(spelling, f"date_format := '{spelling}'") for spelling in ["%d/%m/%y", "%Y-%d-%m", "%d %B %Y %H:%M"]],
        *[(spelling, "") for spelling in ["%B %d, %Y", "%d-%b-%y", "%m/%d/%y", "%Y-%m-%d %I:%M %p"]],
        ("%Y-%m-%d %I:%M %p", "types := {'x': 'TIMESTAMP'}"),
    ],
)
def test_date_formats_are_parsed(read_rows, spelling, options):
    moments = [datetime(2024, 2, 1, 17, 5), datetime(2024, 1, 31, 9, 30)]

    rows = read_rows(make_file(*[moment.strftime(spelling) for moment in moments] * 40), options)

    assert get_column(rows) == [moment if "%M" in spelling else moment.date() for moment in moments] * 40


def test_date_format_determines_the_order(read_rows):
    content = "x,t\n02/01/2024,02/01/2024 10:00:00\n02/03/2024,02/03/2024 10:00:00\n"

    rows = read_rows(content, "date_format := '%m/%d/%Y'")

    assert get_column(rows) == [date(2024, 2, 1), date(2024, 2, 3)]
    assert get_column(rows, "t") == [datetime(2024, 2, 1, 10), datetime(2024, 2, 3, 10)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x,n\na,1\n#b,2\nc # d,3\n", ["a", "#b", "c # d"]),
        ('x,n\n"a \\"b\\" c",1\n', ['a "b" c']),
        ("x,n\n'tis,1\nboys',2\n", ["'tis", "boys'"]),
        ('x,n\n5" pipe,1\n"two\nlines",2\n', ['5" pipe', "two\nlines"]),
    ],
)
def test_no_row_is_dropped_or_merged(read_rows, content, expected):
    assert get_column(read_rows(content)) == expected


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("1", "NA", [1, None]),
        ("1", "1e+05", [1, 100_000]),
        ("1", "1.5", [1, 1.5]),
        ("1,250,300", "7", [1_250_300, 7]),
        ("1.250,5", "7", [1250.5, 7]),
        ("5%", "7%", [0.05, 0.07]),
        ("1", "9007199254740993", [1, 2**53 + 1]),
        ("1", "00501", ["1", "00501"]),
        ("1", "+442079460001", ["1", "+442079460001"]),
        ("1.5", "n.a.", ["1.5", "n.a."]),
        ("", "7", [None, 7]),
        ("", "word", [None, "word"]),
        ("a", '"b c"', ["a", "b c"]),
        ("yes", "maybe", ["yes", "maybe"]),
        ("01/02/2024", "13/02/2024", [date(2024, 2, 1), date(2024, 2, 13)]),
        ("01/02/2024", "02/13/2024", [date(2024, 1, 2), date(2024, 2, 13)]),
        ("13/01/2024", "01/14/2024", ["13/01/2024", "01/14/2024"]),
        ("2024-01-01", "2024-01-01 10:00:00", [datetime(2024, 1, 1), datetime(2024, 1, 1, 10)]),
    ],
)
def test_a_late_value_decides_the_type(read_rows, usual, late, expected):
    assert get_column(read_rows(make_file(*[usual] * MANY, late)))[-2:] == expected


@pytest.mark.parametrize(("last", "names"), [(MANY, ["x"]), (MANY + 1, ["column0", "x"])])
def test_only_consecutive_numbers_are_row_numbers(read_rows, last, names):
    rows = read_rows(",x\n" + "".join(f"{number},a\n" for number in [*range(1, MANY), last]))

    assert (len(rows), list(rows[0])) == (MANY, names)


@pytest.mark.parametrize(
    ("last", "options", "expected"),
    [
        ("Total,7", "", 30_007),
        ("Total,30000", "total_row := 'skip'", 30_000),
        ("Total,30000", "total_row := 'keep'", 60_000),
    ],
)
def test_a_row_labelled_total(read_rows, last, options, expected):
    assert sum(get_column(read_rows("brand,x\n" + "a,1\n" * 30_000 + last, options))) == expected


@pytest.mark.parametrize(("content", "expected"), [("x\n1\n\n2\n", [1, 2]), ("g;x\nNA;1,5\n;2\n", [1.5, 2])])
def test_blank_cells_beside_plain_numbers(read_rows, content, expected):
    assert get_column(read_rows(content)) == expected


@pytest.mark.parametrize(("usual", "odd"), [("5%", "none"), ("1,250,300", "unknown")])
def test_an_odd_value_below_the_head_keeps_formatted_numbers_text(read_rows, usual, odd):
    assert get_column(read_rows(make_file(*[usual] * 500, odd)))[-2:] == [usual, odd]


def test_decimal_commas_in_every_column(read_rows):
    assert read_rows("x;y\n1,5;2,5\n3,5;4,5\n") == [{"x": 1.5, "y": 2.5}, {"x": 3.5, "y": 4.5}]


def test_repeated_lines_are_kept(read_rows):
    assert get_column(read_rows("x\nx\nx\ny\n")) == ["x", "x", "y"]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Report,,\n,,\n" + CLEAN, "skip := 2"),
        (CLEAN.replace(",", ":"), "delimiter := ':'"),
        (CLEAN.encode("utf-16"), "encoding := 'utf-16'"),
    ],
)
def test_options_give_the_clean_result(read_rows, content, options):
    assert read_rows(content, options) == CLEAN_ROWS


def test_file_without_a_header(read_rows):
    assert read_rows("1,a\n2,b\n", "header := false") == [
        {"column0": 1, "column1": "a"},
        {"column0": 2, "column1": "b"},
    ]


def test_header_alone_gives_no_rows(read_rows):
    assert read_rows("g,x\n") == []


REJECTIONS = {
    "day or month": (
        make_file("02/01/2024", "02/02/2024"),
        "",
        "date_format := '%d/%m/%Y' or date_format := '%m/%d/%Y'",
    ),
    "short year": (make_file("31/01/24", "01/02/24"), "", "date_format := '%d/%m/%y' or date_format := '%y/%m/%d'"),
    "comma": (make_file("1,234", "5"), "", "'1,234', where the sign may mark decimals or thousands"),
    "point": (make_file("1.234", "5"), "", "Pass decimal := ',' if"),
    "given type": (make_file("1", "2.5"), "types := {'x': 'BIGINT'}", "is BIGINT, but holds '2.5'"),
    "given date": (make_file("2024-01-01 10:00:00"), "types := {'x': 'DATE'}", "is DATE, but holds"),
    "past the sample": (make_file(*["1"] * MANY * 2, "1.5"), "sample_size := 100", "is BIGINT, but holds '1.5'"),
    "late currency": (make_file(*["$1"] * MANY, "€1"), "", "but holds '€1'"),
    "late unnamed": ("g,x,\n" + "a,1,\n" * MANY + "a,1,note\n", "", "Pass header := true to keep it"),
    "total row": ("g,x\n" + "a,1\n" * 30_000 + "Total,30000\n", "", "count them twice"),
    "wider rows": ("g,x\na,1\nb,2,c\nd,3,e\nf,4,g\n", "", "have fewer fields"),
    "wider text": ("g,x\na,b\nb,c,c\nd,e,e\nf,g,g\n", "", "lines above line 3 have fewer fields"),
    "short row": ("g,x,n\na,1,2\nb,2\nc,3,4\n", "", "the header has 3 fields, but the row 'b,2' has 2"),
    "late wide row": ("g,x\n" + "a,1\n" * MANY + "b,2,3\n", "", "Line: 3002"),
    "mixed line ends and a wide row": ("g,x\r\n" + "a,1\n" * MANY + "b,2,3\n", "", "the row 'b,2,3' has 3"),
    "open quote": ('g,x\na,"1\nb,2\n', "", "a quote is left open"),
    "spaces": ("g x\na 1.5\n", "", "Pass delimiter := ' ' if"),
    "lists": ('g,x\na,"1,2"\nb,3\n', "", "may be a number or a list"),
    "no header": ("a,1.5\nb,2.5\n", "", "line 1 looks like data"),
    "too wide": (",".join(f"c{number}" for number in range(5001)), "", "at most 5,000 columns"),
    "empty": ("", "", "the file is empty"),
    "late latin-1": (b"g,x\n" + b"a,1\n" * MANY + b"caf\xe9,1\n", "", "--encoding cp1252"),
    "bad sign": (CLEAN, "decimal := ';'", "decimal must be '.' or ','; got ;"),
    "bad type": (CLEAN, "types := {'x': 'DOUBLE; DROP'}", "each type must be one of"),
    "bad column": (CLEAN, "types := {'z': 'DOUBLE'}", '"z"'),
}


@pytest.mark.parametrize(("content", "options", "message"), REJECTIONS.values(), ids=REJECTIONS)
def test_what_could_be_misread_is_rejected(read_rows, content, options, message):
    with pytest.raises(duckdb.Error, match=re.escape(message)):
        read_rows(content, options)


def test_a_count_is_rejected_too(db, tmp_path):
    (tmp_path / "a.csv").write_text(REJECTIONS["total row"][0])

    with pytest.raises(duckdb.Error, match="count them twice"):
        db.execute("SELECT count(*) FROM read_data(?) WHERE x > 1", [str(tmp_path / "a.csv")]).fetchall()


def test_duckdb_1_5_rejects_a_globs_extra_column(installed_file, tmp_path):
    (tmp_path / "a.csv").write_text("g\na\n")
    (tmp_path / "b.csv").write_text("g,x\nb,1\n")

    with pytest.raises(ShellError, match='has a column "x"'):
        fetch_shell_rows(installed_file, f"FROM read_data('{tmp_path}/*.csv')", old=True)


def test_duckdb_1_5_reads_a_messy_file(installed_file, tmp_path):
    (tmp_path / "a.csv").write_text("Title\n\n;g;x;d;\n1; a;1.234,5;31.01.2024;\n;;;;\n2;NA;?;01.02.2024;\n")

    rows = fetch_shell_rows(
        installed_file, f"FROM read_data('{tmp_path}/a.csv', nulls := ['?'], types := {{'x': 'DOUBLE'}})", old=True
    )

    assert rows == [{"g": "a", "x": 1234.5, "d": "2024-01-31"}, {"g": "NA", "x": None, "d": "2024-02-01"}]


@pytest.mark.parametrize("name", ["_bq_x", "_bq_pass_0"])
def test_a_reserved_name_is_rejected_rather_than_emptied(read_rows, name):
    with pytest.raises(duckdb.Error, match="starts with _bq_, which is reserved"):
        read_rows(f"g,{name}\na,1\nb,2\n")


def test_the_sessions_default_order_changes_nothing(con, read_rows):
    con.execute("SET default_order = 'DESC'; SET default_null_order = 'NULLS_FIRST'")
    try:
        assert read_rows(CLEAN) == CLEAN_ROWS
    finally:
        con.execute("RESET default_order; RESET default_null_order")
