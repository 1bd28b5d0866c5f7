"""Small files, each with one difficulty, and public files. Every client and bayesql load must agree on them."""

import json
from pathlib import Path

import duckdb
import pytest

from bayesql import loading
from bayesql.cli.main import main
from support import fetch_rows, fetch_shell_rows, get_extra_data

pytestmark = pytest.mark.slow

FILES = Path(__file__).parent / "files"

# For each file: its row count, and each column's type and last value as text.
EXPECTED = {
    "code_lists": (4, {"person": "VARCHAR P4", "picked": "VARCHAR 1"}),
    "dot_missing": (4, {"DATE": "DATE 2026-01-06", "RATE": "DOUBLE 4.15"}),
    "euro_thousands": (3, {"item": "VARCHAR c", "price": "DOUBLE 0.0"}),
    "inf_value": (3, {"id": "VARCHAR c", "age": "DOUBLE 19.0"}),
    "late_leading_zero": (2048, {"zip": "VARCHAR 00501", "n": "BIGINT 1"}),
    "millions": (4, {"film": "VARCHAR d", "votes": "DOUBLE ", "rating": "DOUBLE 4.2"}),
    "one_column": (2, {"tag": "VARCHAR beta;gamma"}),
    "plus_phone": (2, {"who": "VARCHAR b", "phone": "VARCHAR +442079460002"}),
    "preamble": (2, {"Country": "VARCHAR Erewhon", "Code": "VARCHAR ERE", "2023": "DOUBLE 3.5", "2024": "DOUBLE "}),
    "short_year": (3, {"day": "DATE 2024-12-25", "n": "BIGINT 5"}),
    "space_before_yes": (2, {"id": "VARCHAR r2", "agreed": "BOOLEAN false", "n": "BIGINT 4"}),
    "survey_three_headers": (
        6,
        {"StartDate": "VARCHAR 2026-03-04 12:00:00", "Progress": "VARCHAR 100", "Q1": "VARCHAR 1"},
    ),
    "top_category": (6, {"id": "BIGINT 6", "children": "VARCHAR 0"}),
    "unnamed_ids": (3, {"column0": "BIGINT 2021", "sales": "BIGINT 5"}),
    "us_time_seconds": (2, {"id": "BIGINT 2", "at": "TIMESTAMP 2026-03-15 17:40:12"}),
    "word_epoch": (2, {"subject": "VARCHAR s2", "phase": "VARCHAR Epoch"}),
    "word_infinity": (2, {"customer": "VARCHAR c2", "plan": "VARCHAR Infinity"}),
    "zoned_time": (2, {"order": "BIGINT 2", "paid_at": "TIMESTAMP WITH TIME ZONE 2026-03-12 15:00:00+00"}),
}

# Row counts from Python's csv module, without the lines above the header and those that hold only commas.
PUBLIC_ROW_COUNTS = {
    "antiquities_act.csv": 344,
    "bracket.tsv": 68,
    "newlines.csv": 3,
    "park_locations.csv": 425,
    "pulitzer.csv": 50,
    "reported_heights.csv": 1095,
    "transit_costs.csv": 582,
    "tv_states.csv": 52,
    "vs_peds.csv": 164,
    "world_bank_population.csv": 264,
}


def build_summary_query(relation):
    return f"""SELECT count(*) AS row_count, to_json(last(cells))::VARCHAR AS last_row
        FROM (SELECT concat(typeof(COLUMNS(*)), ' ', COLUMNS(*)) FROM {relation}) AS cells"""


def parse_summary(rows):
    [row] = rows
    return row["row_count"], json.loads(row["last_row"])


@pytest.mark.parametrize("name", EXPECTED)
def test_load_gives_the_expected_table(db, name):
    loading.create_table(db, loading.Source(str(FILES / f"{name}.csv"), "loaded"))

    db.execute("SET TimeZone = 'UTC'")
    assert parse_summary(fetch_rows(db, build_summary_query("loaded"))) == EXPECTED[name]
    db.execute("RESET TimeZone")


@pytest.mark.parametrize("old", [False, True], ids=["2.0", "1.5"])
def test_read_data_gives_the_expected_tables_in_the_stock_shell(installed_file, old):
    query = " UNION ALL ".join(
        f"SELECT '{name}' AS name, * FROM ({build_summary_query(f"read_data('{FILES / name}.csv')")})"
        for name in EXPECTED
    )

    rows = fetch_shell_rows(installed_file, f"SET TimeZone = 'UTC'; {query}", old)

    assert {row["name"]: parse_summary([row]) for row in rows} == EXPECTED


def test_windows_1252_is_rejected_with_the_command_that_reads_it(db):
    with pytest.raises(duckdb.Error, match=r"not in the given encoding.*load --encoding cp1252"):
        db.execute("FROM read_data(?)", [str(FILES / "windows_1252.csv")])


@pytest.mark.parametrize(("name", "row_count"), PUBLIC_ROW_COUNTS.items())
def test_load_and_read_data_agree_on_a_public_file(db, name, row_count):
    path = str(get_extra_data(f"../files/public/{name}"))

    loading.create_table(db, loading.Source(path, "loaded"))
    db.execute("CREATE TABLE read AS FROM read_data(?)", [path])

    assert len(db.table("read")) == row_count
    assert db.table("read").to_arrow_table() == db.table("loaded").to_arrow_table()


def test_real_files_go_from_read_data_to_intervals_with_no_option(tmp_path):
    transit, hillstrom = get_extra_data("../files/public/transit_costs.csv"), get_extra_data("hillstrom.csv.gz")
    (tmp_path / "job.sql").write_text(f"""
        CREATE TABLE transit AS FROM read_data('{transit}');
        CREATE TABLE emails AS FROM read_data('{hillstrom}');
        CREATE TABLE by_country AS
            SELECT Country, beta_posterior("RR?") AS rail, blb_mean(Cost) AS cost FROM transit GROUP BY Country;
        CREATE TABLE by_segment AS
            SELECT segment, beta_posterior(visit) AS visit, blb_mean(spend) AS spend FROM emails GROUP BY segment;
        CREATE TABLE rail_model AS FROM nb_fit('transit', 'RR?', ['Length', 'TunnelPer'], group_by := ['Country']);
        CREATE TABLE visit_model AS FROM nb_fit('emails', 'visit', ['history', 'channel'], group_by := ['segment']);
    """)
    database = tmp_path / "result.duckdb"

    assert main(["run", str(tmp_path / "job.sql"), "--db", str(database)]) == 0

    # The mean spend that Hillstrom reports for the men's e-mail, and Vietnam's five projects in the file.
    [row] = fetch_shell_rows(
        database,
        """SELECT (SELECT round(spend.estimate, 2) FROM by_segment WHERE segment = 'Mens E-Mail') AS spend,
            (SELECT rail.n FROM by_country WHERE Country = 'VN') AS project_count,
            (SELECT count(*) FROM nb_predict('emails', 'visit_model', group_by := ['segment'])) AS scored_count""",
    )
    assert row == {"spend": 1.42, "project_count": 5, "scored_count": 64_000}
