"""A cluster of two executor processes, one of which is killed."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("pyspark")

import bayesql.spark
from support import approx_nested, fetch_rows

pytestmark = pytest.mark.slow

SPARK_MASTER = "local-cluster[2,1,768]"
QUERY = "FROM blb_summary('events', 'x', group_by := ['g']) ORDER BY g"


def get_ancestor_commands(pid):
    """Return the command line of a process and of each of its ancestors, by process id."""
    commands = {}
    while pid > 1:
        line = subprocess.check_output(["ps", "-ww", "-o", "ppid=,args=", "-p", str(pid)], text=True)
        parent, commands[pid] = line.split(maxsplit=1)
        pid = int(parent)
    return commands


def test_result_is_unchanged_by_losing_an_executor(spark, db, tmp_path):
    lock_path = tmp_path / "lock"
    pid_directory = tmp_path / "blocked"
    pid_directory.mkdir()

    def block_while_locked(batches):
        for batch in batches:
            yield batch
            while lock_path.exists():
                (pid_directory / str(os.getpid())).touch()
                time.sleep(0.05)

    events = spark.range(0, 60_000, 1, 2).selectExpr("id % 3 AS g", "sqrt(id) AS x")
    events.mapInArrow(block_while_locked, events.schema).createTempView("events")
    frame = bayesql.spark.sql(spark, QUERY)
    lock_path.touch()

    with ThreadPoolExecutor() as pool:
        job = pool.submit(frame.toArrow)
        try:
            while not any(pid_directory.iterdir()):
                assert not job.done()
                time.sleep(0.05)
            commands = get_ancestor_commands(int(next(pid_directory.iterdir()).name))
            [executor] = (pid for pid, command in commands.items() if "CoarseGrainedExecutorBackend" in command)
            assert os.getpid() in commands
            os.kill(executor, signal.SIGKILL)
        finally:
            lock_path.unlink()

    expected = fetch_rows(db, f"WITH events AS (SELECT i % 3 AS g, sqrt(i) AS x FROM range(60000) AS r(i)) {QUERY}")
    assert job.result().to_pylist() == approx_nested(expected, rel=1e-9)
