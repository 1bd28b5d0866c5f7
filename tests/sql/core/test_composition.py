"""Every public function works in each SQL position that it should support. The queries come from its Example."""

import re
import subprocess

import duckdb
import pytest

from bayesql import catalog
from support import OLD_SHELL, SAMPLES, SCRIPTS

pytestmark = pytest.mark.slow

FUNCTIONS = catalog.load()

# DuckDB applies OVER only to a macro with one aggregate. docs/conventions.md lists those that need several.
WITHOUT_WINDOW = {
    "python": {"bbox"},
    "2.0": {"bbox", "blb_mean", "normal_posterior", "poisson_posterior", "rating_posterior"},
}

# Each query is true if the function gives one value in every position. {call} is the call, and {rows} its table.
SCALAR_QUERY = """
    SELECT bool_and(value IS NOT DISTINCT FROM reused[1] AND position >= 1) FROM (
        SELECT {call} AS value, [value] AS reused, rank() OVER (ORDER BY {call}) AS position
        FROM {rows} WHERE [value] IS NOT NULL
    )"""
AGGREGATE_QUERY = """
    SELECT count(*) = 2 AND max(position) >= 1 FROM (
        SELECT {call} AS value, rank() OVER (ORDER BY {call}) AS position
        FROM (SELECT *, 1 AS one FROM {rows}) GROUP BY ROLLUP (one) HAVING [value] IS NOT NULL
    )"""
WINDOW_QUERY = """
    SELECT count(value) > 0 FROM (
        SELECT {call} OVER (ROWS BETWEEN 29 PRECEDING AND CURRENT ROW) AS value FROM {rows}
    )"""


def find_closing_bracket(text, start):
    depth = 0
    for token in re.finditer(r"'[^']*'|[()]", text[start:]):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == ")" and depth <= 0:
            return start + token.end()
    return len(text)


def parse_call(macro):
    """Return the call in the function's example, and at most 60 of the rows that it reads."""
    example = macro.fields["Example"]
    start = re.search(rf"\b{macro.name}\(", example).start()
    end = find_closing_bracket(example, start)
    prefix = re.match(r"(?s)WITH .*?\)\s*(?=SELECT)|", example[:start])[0]
    rows = re.search(r"(?s)\bFROM\b.*|$", example[end:])[0]
    if rows.count(")") > rows.count("("):  # the call is in a subquery
        rows = rows[: rows.rindex(")")]
    rows = re.sub(r"\s(GROUP BY|ORDER BY|LIMIT)\b[^()]*$", "", rows)
    return {"call": example[start:end], "rows": f"({prefix} SELECT * {rows or 'FROM range(1)'} LIMIT 60)"}


def build_view_script(macro):
    """Return SQL that runs the example as a view, with views over other functions as its sources and models."""
    example = macro.fields["Example"]
    other = "split_rows({})" if macro.name == "sample_rows" else "sample_rows({}, n := 400)"
    columns = "* EXCLUDE (is_test)" if macro.name == "sample_rows" else "*"
    views = {}
    for table in SAMPLES:
        if re.search(rf"(?<!/)\b{table}\b(?! :=)", example):
            rows = f"WITH base AS (FROM {table} LIMIT 400) SELECT {columns} FROM {other.format("'base'")}"
            views[f"{table}_view"] = rows
            example = re.sub(rf"(?<!/)\b{table}\b(?! :=)", f"{table}_view", example)
    while cte := re.match(r"\s*(?:WITH|,)\s*(\w+) AS \(", example):
        end = find_closing_bracket(example, cte.end() - 1)
        views[cte[1]], example = example[cte.end() : end - 1], example[end:]
    views["result"] = example
    script = "".join(f"CREATE OR REPLACE TEMP VIEW {name} AS {query};\n" for name, query in views.items())
    return script + "SELECT count(*) > 0 FROM result"


def build_queries(client):
    queries = {}
    for macro in FUNCTIONS.public:
        if client != "python" and any(map(FUNCTIONS.needs_python, re.findall(r"(\w+)\(", macro.fields["Example"]))):
            continue
        if macro.kind == "table":
            queries[f"{macro.name} over views"] = build_view_script(macro)
        elif macro.kind == "scalar":
            queries[macro.name] = SCALAR_QUERY.format(**parse_call(macro))
        else:
            queries[macro.name] = AGGREGATE_QUERY.format(**parse_call(macro))
            if client in WITHOUT_WINDOW and macro.name not in WITHOUT_WINDOW[client]:
                queries[f"{macro.name} OVER"] = WINDOW_QUERY.format(**parse_call(macro))
    return queries


def test_every_position_in_python(samples_copy):
    results = {}
    for name, query in build_queries("python").items():
        try:
            [(results[name],)] = samples_copy.execute(query).fetchall()
        except duckdb.Error as error:
            results[name] = str(error).splitlines()[0]

    assert {name: result for name, result in results.items() if result is not True} == {}


@pytest.mark.parametrize("version", ["2.0", "1.5"])
def test_every_position_in_the_stock_shell(samples_file, version):
    shell = OLD_SHELL if version == "1.5" else SCRIPTS / "duckdb"
    if not shell.exists():
        pytest.skip("DuckDB 1.5 is not set up; make test does that")
    queries = build_queries(version)

    output = subprocess.run(
        [shell, "-readonly", "-list", "-noheader", samples_file],
        input="".join(f".print @@\n{query};\n" for query in queries.values()) + ".print @@\n",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout

    results = dict(zip(queries, output.split("@@\n")[1:-1], strict=True))
    assert {name: result.splitlines()[0] for name, result in results.items() if result != "true\n"} == {}


def test_split_fit_and_score_as_views(db):
    db.execute("""
        CREATE VIEW split AS FROM split_rows('iris', group_by := ['Species']);
        CREATE VIEW train AS FROM split WHERE NOT is_test;
        CREATE VIEW test AS FROM split WHERE is_test;
        CREATE VIEW model AS FROM nb_fit('train', 'Species', exclude := ['is_test']);
        CREATE VIEW scored AS FROM nb_predict('test', 'model');
    """)

    assert db.sql("SELECT sum(n) FROM confusion_matrix('scored', 'Species', 'predicted')").fetchall() == [(30,)]


def test_a_function_reads_a_view_over_itself_through_a_cte(db):
    db.execute("CREATE VIEW half AS FROM sample_rows('iris', fraction := 0.5)")

    assert len(db.sql("WITH rows AS (FROM half) FROM sample_rows('rows', fraction := 0.2)")) == 15


@pytest.mark.parametrize(
    "call",
    [
        *(f"blb_{name}({{x}})" for name in ("mean", "sum", "sd", "median")),
        *(f"{name}({{x}}, {{x}} % 2)" for name in ("blb_ratio", "blb_corr", "blb_diff", "grid_summary", "info_gain")),
        *(f"{name}_posterior({{x}})" for name in ("normal", "poisson", "dirichlet", "rating")),
        *(f"{name}({{x}} > 2, {{x}} / 9)" for name in ("roc_auc", "average_precision", "log_loss")),
        "beta_posterior({x}, 9)",
    ],
)
def test_a_stored_aggregate_takes_an_argument_that_contains_a_lambda(stored_db, call):
    query = "SELECT {} FROM (SELECT 1 + range % 5 AS x FROM range(60))"

    result = stored_db.execute(query.format(call.format(x="list_transform([x], lambda item: item)[1]"))).fetchall()

    assert result == stored_db.execute(query.format(call.format(x="x"))).fetchall()
