"""Loading 300 MB of CSV, which is the flights repeated, and a file with thousands of columns."""

import gzip
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl

import bayesql
from bayesql import loading
from benchmarks.harness import DATA, Timing, compare_overhead, compare_speed, report_measurement, time_call

MEGABYTES = 300
TOTALS = "SELECT count(*), sum(arr_delay) FROM flights"
FREAD = """
library(data.table); setDTthreads(0)
seconds <- min(replicate(2, system.time(flights <<- fread(commandArgs(TRUE)))[["elapsed"]]))
cat(seconds, nrow(flights), format(sum(as.numeric(flights$arr_delay), na.rm = TRUE), scientific = FALSE))
"""


def write_flights(path):
    header, body = gzip.decompress((DATA / "flights.csv.gz").read_bytes()).split(b"\n", 1)
    copies, rest = divmod(MEGABYTES * 10**6, len(body))
    with path.open("wb") as file:
        file.writelines([header, b"\n", *[body] * copies, body[: body.index(b"\n", rest) + 1]])


def timed_load(database, create):
    """From an open database to a saved table. Opening it costs the same for both readers."""
    with bayesql.connect(database) as con:

        def load():
            create(con)
            if database != ":memory:":
                con.execute("CHECKPOINT")

        seconds = time_call(load).seconds
        return Timing(seconds, con.execute(TOTALS).fetchone())


def case_load():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flights.csv")
        write_flights(path)

        def ours(con):
            loading.create_table(con, loading.Source(str(path), "flights"), replace=True)

        def bare(con):
            query = "CREATE OR REPLACE TABLE flights AS FROM read_csv(?, header = true, nullstr = 'NA')"
            con.execute(query, [str(path)])

        saved, floor = (
            timed_load(Path(directory, "ours.duckdb"), ours),
            timed_load(Path(directory, "bare.duckdb"), bare),
        )
        assert saved.result == floor.result
        yield compare_overhead(
            f"load, {MEGABYTES} MB of CSV to a database file", saved, "read_csv, told of NA", floor, 1.25
        )

        case = f"load, {MEGABYTES} MB of CSV to memory"
        in_memory = timed_load(":memory:", ours)
        polars = time_call(lambda: pl.read_csv(path, null_values="NA", try_parse_dates=True))
        assert in_memory.result == (polars.result.height, polars.result["arr_delay"].sum())
        yield compare_speed(case, in_memory, "Polars read_csv", polars)

        has_fread = shutil.which("Rscript") and not rscript("library(data.table)").returncode
        if has_fread:
            seconds, rows, total = rscript(FREAD, path).stdout.split()
            assert in_memory.result == (int(rows), int(total))
            yield compare_speed(case, in_memory, "data.table fread", Timing(float(seconds), None))


def case_wide():
    columns = 2000
    with tempfile.TemporaryDirectory() as directory, bayesql.connect() as con:
        path = str(Path(directory, "wide.csv"))
        counts = ", ".join(f"hash(range, {number}) % 3 AS word_{number}" for number in range(1, columns))
        con.execute(f"COPY (SELECT 'tweet ' || range AS id, {counts} FROM range(100)) TO ?", [path])

        load = time_call(lambda: loading.create_table(con, loading.Source(path, "loaded"), replace=True))
        read = time_call(lambda: con.execute("FROM read_data(?)", [path]).fetchall())
        bare = con.execute("FROM read_csv(?)", [path]).fetchall()
        assert con.execute("FROM loaded").fetchall() == read.result == bare
        yield report_measurement(f"load, {columns:,} columns", 1000 * load.seconds / columns, "ms a column", 2.5)
        yield report_measurement(f"read_data, {columns:,} columns", 1000 * read.seconds / columns, "ms a column", 6)


def rscript(code, *arguments):
    return subprocess.run(["Rscript", "-e", code.strip(), *arguments], capture_output=True, text=True)
