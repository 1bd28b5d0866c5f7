"""Databases made by each release open, upgrade and score the same."""

import lzma

import duckdb
import pytest

import bayesql
from bayesql import catalog
from support import ROOT, approx_nested, fetch_rows, fetch_scalar

pytestmark = pytest.mark.slow

RELEASES = sorted((ROOT / "tests" / "releases").glob("*.duckdb.xz"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda path: path.name.removesuffix(".duckdb.xz"))
def upgraded(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("release") / "release.duckdb"
    path.write_bytes(lzma.decompress(request.param.read_bytes()))
    with duckdb.connect(path) as con:
        # The newest release's functions may be today's, so make sure that an upgrade happens.
        con.execute("CREATE OR REPLACE MACRO _bq_version() AS 'earlier'")
    with bayesql.connect(path) as con:
        assert fetch_scalar(con, "SELECT _bq_version()") == catalog.load().fingerprint
        yield con


def test_current_release_has_a_database_fixture():
    assert f"{bayesql.__version__}.duckdb.xz" in [path.name for path in RELEASES]


@pytest.mark.parametrize("name", ["rates", "draws", "classes", "line", "odds", "axes"])
def test_views_and_models_give_their_saved_results(upgraded, name):
    saved = fetch_rows(upgraded, f"FROM saved_{name} ORDER BY 1")

    assert saved
    assert fetch_rows(upgraded, f"FROM live_{name} ORDER BY 1") == approx_nested(saved, rel=1e-8, abs=1e-12)


def test_forest_gives_its_saved_probabilities_and_intervals_that_are_no_narrower(upgraded):
    saved, live = (fetch_rows(upgraded, f"FROM {state}_forest ORDER BY 1") for state in ("saved", "live"))
    saved_intervals, live_intervals = ([row.pop("intervals") or {} for row in rows] for rows in (saved, live))

    assert live == approx_nested(saved, rel=1e-8, abs=1e-12)
    pairs = [(old[name], new[name]) for old, new in zip(saved_intervals, live_intervals, strict=True) for name in old]
    assert len(pairs) > 1000
    assert all(new["lower"] < old["lower"] + 1e-5 and new["upper"] > old["upper"] - 1e-5 for old, new in pairs)


def test_saved_naive_bayes_model_merges_with_a_new_one(upgraded):
    arguments = "'species', ['bill_length_mm', 'sex'], text := ['remark'], group_by := ['year']"
    merged = f"WITH refitted AS (FROM nb_fit('birds', {arguments})) FROM nb_merge('classes', 'refitted')"
    doubled = f"WITH doubled AS (FROM birds UNION ALL FROM birds) FROM nb_fit('doubled', {arguments})"

    assert fetch_rows(upgraded, merged) == approx_nested(fetch_rows(upgraded, doubled), rel=1e-10)


@pytest.mark.parametrize(
    "call",
    [
        "nb_predict('birds', 'newer', ['year']) -- classes",
        "nb_merge('classes', 'newer') -- classes",
        "blb_predict('birds', 'newer') -- odds",
        "blb_predict('birds', 'newer') -- forest",
        "forest_importance('newer') -- forest",
        "pca_transform('birds', 'newer') -- axes",
    ],
)
def test_model_of_a_newer_format_is_rejected(upgraded, call):
    model = call.split()[-1]

    with pytest.raises(duckdb.Error, match=rf"{call.split('(')[0]}: .*format.* 99"):
        fetch_rows(upgraded, f"WITH newer AS (SELECT * REPLACE (99 AS format_version) FROM {model}) FROM {call}")
