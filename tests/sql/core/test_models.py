"""A model sent through any container and scored in another time zone gives the same scores, or a clear error."""

import random
import shutil

import duckdb
import pytest

import bayesql
from support import approx_nested, fetch_rows

pytestmark = pytest.mark.slow

SEEDS = range(3)
# Each is SQL for a column with two values, from {}, which is 0 or 1. A CSV or JSON reader changes most of these types.
TEXTS = [
    "['no', 'yes'][{} + 1]",
    "['007', '7'][{} + 1]",
    """['a, [b]', 'it''s "c"'][{} + 1]""",
    "['2024-01-01', '2024-01-02'][{} + 1]",
    "['low', 'high'][{} + 1]::ENUM('low', 'high')",
    "{} = 1",
]
# A CSV reader turns an empty key into NULL, which no loader can detect, so this one is used only for levels and labels.
EMPTY_TEXT = "['', 'NULL'][{} + 1]"
OTHERS = [
    "({})::UTINYINT",
    "({} + 0.5)::DECIMAL(6, 2)",
    "DATE '2024-01-01' + {}",
    "TIMESTAMPTZ '2024-01-01 23:30:00+00' + to_hours({})",
    "nullif({}, 0)",
]
PREDICTION = "SELECT id, predicted, probabilities, estimate, lower, upper FROM blb_predict('t', 'model', ['g'])"
KINDS = {
    "nb_fit": (
        "'y', ['x', 'factor'], categorical := ['code']",
        "SELECT id, probabilities FROM nb_predict('t', 'model', ['g'])",
    ),
    "blb_lm": ("'z ~ x * factor'", PREDICTION),
    "blb_glm": ("'y ~ x + factor'", PREDICTION),
    "blb_forest": ("'y ~ x + factor', trees := 10", PREDICTION),
    "pca_fit": ("['x', 'z']", "SELECT id, scores FROM pca_transform('t', 'model', ['g'])"),
}
TYPED_CONTAINERS = ["pandas", "polars", "parquet"]


def create_source(con, seed):
    """Create the table t. Seed 0 has the usual types, which must survive JSON too."""
    generator = random.Random(seed)
    key, code = generator.choices(TEXTS + OTHERS * 2, k=2) if seed else ["{}", "{}"]
    label, factor = generator.choices([*TEXTS, EMPTY_TEXT], k=2) if seed else ["['a', 'b'][{} + 1]"] * 2
    con.execute(f"""CREATE OR REPLACE TABLE t AS
        SELECT id, {key.format("id % 2")} AS g, {code.format("id // 2 % 2")} AS code,
            {factor.format("id // 4 % 2")} AS factor, sin(id) AS x, x + id // 4 % 2 + cos(id * id) AS z,
            {label.format("(z + id // 2 % 2 > 1)::INT")} AS y
        FROM (SELECT range::INT AS id FROM range(160))""")


def send_through(con, container, directory):
    """Replace the table model by what a reader with default options gets back from the container."""
    if container in ("pandas", "polars"):
        fitted = con.table("fitted")
        con.register("frame", fitted.df() if container == "pandas" else fitted.pl())
        con.execute("CREATE OR REPLACE VIEW model AS FROM frame")
    else:
        path = directory / f"model.{container}"
        con.execute(f"COPY fitted TO '{path}'; CREATE OR REPLACE VIEW model AS FROM '{path}'")


@pytest.fixture(scope="module")
def con(installed_file, tmp_path_factory):
    with bayesql.connect(shutil.copy(installed_file, tmp_path_factory.mktemp("models"))) as con:
        yield con


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_model_gives_the_same_scores_or_an_error_that_names_the_cause(con, tmp_path, kind, seed):
    arguments, query = KINDS[kind]
    con.execute("SET TimeZone = 'Asia/Tokyo'")
    create_source(con, seed)
    con.execute(f"CREATE OR REPLACE TABLE fitted AS FROM {kind}('t', {arguments}, group_by := ['g'])")
    con.execute("CREATE OR REPLACE VIEW model AS FROM fitted")
    expected = fetch_rows(con, f"{query} ORDER BY id")
    assert len({str(list(row.values())[1:]) for row in expected}) > 5

    for container in [*TYPED_CONTAINERS, "json", "csv"]:
        con.execute("SET TimeZone = 'Asia/Tokyo'")
        send_through(con, container, tmp_path)
        con.execute("SET TimeZone = 'America/Lima'")
        try:
            result = fetch_rows(con, f"{query} ORDER BY id")
        except duckdb.Error as error:
            if container in TYPED_CONTAINERS or (container == "json" and not seed):
                raise
            with pytest.raises(duckdb.Error, match=r"(predict|transform): .*(ha(s|ve) type .*; got |is incomplete)"):
                raise error from None
        else:
            assert result == approx_nested(expected, rel=1e-9, abs=1e-12), container
