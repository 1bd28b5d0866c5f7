"""The Python forms of the table functions."""

import ast
import datetime
import gc
import inspect
import pydoc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import bayesql
from bayesql import BayesqlError, catalog
from bayesql.functions import format_stubs
from support import DATA, ROOT, approx_nested, fetch_rows

COLUMNS = {"arm": ["it's", "it's", "new", "new", "new"], "bought": [True, False, True, True, False]}
TABLE_FUNCTIONS = [macro for macro in catalog.load().public if macro.kind == "table"]


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_frame_is_a_source(create_frame):
    result = bayesql.prob_table(create_frame(COLUMNS), "arm", "bought")

    assert sorted(row["n"] for row in result.to_dicts()) == [1, 1, 1, 2]


@pytest.mark.slow
def test_options_match_sql(db):
    db.register("frame", frame := pa.table(COLUMNS))
    expected = fetch_rows(
        db,
        """FROM ab_test('frame', 'arm', 'bought', control := 'it''s', allocation := MAP {'it''s': 1, 'new': 3},
                        level := 0.8) ORDER BY arm""",
    )

    result = bayesql.ab_test(
        frame, "arm", "bought", control="it's", allocation={"it's": 1, "new": np.int64(3)}, level=0.8, con=db
    )

    assert result.order("arm").to_dicts() == approx_nested(expected)


@pytest.mark.slow
def test_model_is_a_relation_a_frame_or_a_name(db):
    model = bayesql.nb_fit(bayesql.read_data(DATA / "iris.csv"), "Species")
    db.register("iris_model", model.to_arrow_table())

    for scored in [
        bayesql.nb_predict(db.table("iris"), model),
        bayesql.nb_predict(db.table("iris").df(), model.pl()),
        bayesql.nb_predict("iris", "iris_model", con=db),
    ]:
        # R's e1071 classifies 144 of the 150 flowers correctly.
        assert len(scored.filter("predicted = Species")) == 144


@pytest.mark.slow
def test_row_results_compose_and_outlive_their_frame():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 9)]
    frame = pd.DataFrame({"day": days, "x": [1.0, 2.0, 3.0], "g": 0})
    changes = bayesql.pct_change(frame, "x", "day", max_gap=datetime.timedelta(days=2), group_by="g")
    result = bayesql.standardize(bayesql.standardize(changes, ["x"], prefix="a_"), ["x"], prefix="b_")
    del frame, changes
    gc.collect()

    assert [(row[3], *row[-2:]) for row in result.order("day").fetchall()] == [(None, -1, -1), (1, 0, 0), (None, 1, 1)]


@pytest.mark.slow
def test_relation_of_a_plain_connection_is_a_source():
    con = duckdb.connect()
    con.begin()
    assert len(bayesql.sample_rows(con.sql("FROM range(9)"), 4)) == 4
    con.rollback()

    assert len(bayesql.sample_rows(con.sql("FROM range(9)"), 4)) == 4


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"contrl": "a"}, TypeError, r"ab_test\(\) got an unexpected keyword argument 'contrl'. Did you mean control"),
        ({"level": 95}, BayesqlError, r"^ab_test: level must be between 0 and 1; got 95\. For 95%, pass 0\.95\.$"),
        ({"source": "visits"}, BayesqlError, "source is the name 'visits', so pass its connection as con="),
    ],
)
def test_errors_name_the_argument(options, error, message):
    with pytest.raises(error, match=message):
        bayesql.ab_test(**{"source": pa.table(COLUMNS), "arm": "arm", "outcome": "bought"} | options)


def test_signature_has_the_sql_defaults():
    parameters = inspect.signature(bayesql.split_rows).parameters

    assert [parameters[name].default for name in ("test", "key", "keep_duplicates", "group_by", "prefix")] == [
        0.2, None, False, (), ""
    ]  # fmt: skip


def test_help_and_completion_show_functions_and_no_modules():
    text = pydoc.render_doc(bayesql, renderer=pydoc.plaintext)

    assert all(f"{macro.name}(" in text and macro.summary[:30] in text for macro in TABLE_FUNCTIONS)
    assert {"ab_test", "connect", "plot"} <= set(dir(bayesql))
    assert not any(inspect.ismodule(getattr(bayesql, name)) for name in dir(bayesql))
    with pytest.raises(AttributeError, match="It runs in SQL"):
        _ = bayesql.blb_mean


def test_stubs_declare_every_table_function():
    definitions = [node for node in ast.parse(format_stubs()).body if isinstance(node, ast.FunctionDef)]

    assert [node.name for node in definitions] == [macro.name for macro in TABLE_FUNCTIONS]


def test_stubs_are_current():
    assert (ROOT / "bayesql" / "__init__.pyi").read_text() == format_stubs(), "run make docs"
