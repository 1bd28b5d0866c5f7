"""Every public function is documented, and its example works in every client that it claims."""

import json
import re

import duckdb
import pytest

from bayesql import catalog
from support import ShellError, approx_nested, fetch_rows, fetch_shell_rows, run_shell

FUNCTIONS = catalog.load()
# An example that fits a regression needs Python. tests/sql/regression applies stored models in the shells.
EVERYWHERE = [
    macro
    for macro in FUNCTIONS.public
    if not any(map(FUNCTIONS.needs_python, re.findall(r"(\w+)\(", macro.fields["Example"])))
]
PYTHON_ONLY = [macro for macro in FUNCTIONS.public if FUNCTIONS.needs_python(macro.name)]
# Without Python, these give the limit of the resampled bounds. tests/sql/bootstrap compares the two.
CLOSED_FORM_BOUNDS = {f"blb_{name}" for name in ("mean", "sum", "sd", "ratio", "corr", "diff", "summary")}


def parametrize_macros(macros):
    return pytest.mark.parametrize("macro", macros, ids=[macro.name for macro in macros])


def build_json_query(example):
    """The example's rows as JSON text, so that all clients format their values identically."""
    return f"SELECT to_json(_row)::VARCHAR AS text FROM (FROM ({example}) ORDER BY ALL ASC NULLS LAST LIMIT 50) AS _row"


def parse_rows(result):
    def parse_constant(constant):
        assert constant != "NaN"
        return float(constant)

    return [json.loads(row["text"], parse_constant=parse_constant) for row in result]


@pytest.mark.slow
@parametrize_macros(FUNCTIONS.public)
def test_header_is_complete_and_its_example_gives_rows(db, macro):
    assert macro.summary and macro.fields["Returns"]
    assert f"{macro.name}(" in macro.fields["Example"]

    assert parse_rows(fetch_rows(db, build_json_query(macro.fields["Example"])))


SETTINGS = {
    "default_order": "'DESC'",
    "dialect_compatibility_mode": "'spark'",
    "preserve_identifier_case": "'uppercase'",
}


@pytest.mark.slow
def test_duckdb_settings_change_no_result_silently(samples_copy):
    def run_example(macro):
        rows = samples_copy.execute(build_json_query(macro.fields["Example"])).fetchall()
        return parse_rows({"text": text.replace("Infinity", "1e999").lower()} for (text,) in rows)

    expected = {macro.name: run_example(macro) for macro in FUNCTIONS.public}
    samples_copy.execute("""SET default_null_order = 'NULLS_FIRST'; SET integer_division = true;
        SET preserve_insertion_order = false; SET ieee_floating_point_ops = false""")
    failures = []
    for setting, value in [*SETTINGS.items(), ("default_null_order", "'NULLS_FIRST'")]:
        samples_copy.execute(f"SET {setting} = {value}")
        for macro in FUNCTIONS.public:
            try:
                if run_example(macro) != approx_nested(expected[macro.name], rel=1e-8, abs=1e-12):
                    failures.append((setting, macro.name))
            except duckdb.Error as error:
                if f"RESET {setting}" not in str(error):
                    failures.append((setting, macro.name, str(error)[:200]))
        samples_copy.execute(f"RESET {setting}")

    assert failures == []


@pytest.fixture(scope="module")
def shell_results(samples_file):
    """Each example's rows by function name, from one process of each stock shell."""
    script = "".join(f"{build_json_query(macro.fields['Example'])};\n.print @@\n" for macro in EVERYWHERE)
    outputs = [run_shell(samples_file, script, old).split("@@\n")[:-1] for old in (False, True)]
    return {macro.name: texts for macro, *texts in zip(EVERYWHERE, *outputs, strict=True)}


@pytest.mark.slow
@parametrize_macros(EVERYWHERE)
def test_stock_shells_give_pythons_result(db, stored_db, shell_results, macro):
    con = stored_db if macro.name in CLOSED_FORM_BOUNDS else db
    query = build_json_query(macro.fields["Example"])

    expected = approx_nested(parse_rows(fetch_rows(con, query)), rel=1e-8, abs=1e-12)

    assert [parse_rows(json.loads(text)) for text in shell_results[macro.name]] == [expected, expected]


@pytest.mark.slow
@parametrize_macros(PYTHON_ONLY)
def test_stock_shell_says_how_to_run_a_python_function(samples_file, macro):
    with pytest.raises(ShellError, match="needs Python"):
        fetch_shell_rows(samples_file, macro.fields["Example"])


def test_private_macros_carry_the_prefix():
    assert [name for name in FUNCTIONS.macros if name.startswith("_") and not name.startswith("_bq_")] == []
