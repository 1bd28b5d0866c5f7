"""After a kill or a full disk, each file holds its old state or its new one.

BAYESQL_KILLS sets how many times each command is killed.
"""

import os
import random
import resource
import shutil
import subprocess
import time

import duckdb
import pytest

from support import SCRIPTS, run_cli

pytestmark = pytest.mark.slow

KILL_COUNT = int(os.environ.get("BAYESQL_KILLS", "3"))
COMMANDS = {
    "run_and_publish": ["run", "../job.sql", "--db", "main.duckdb", "--publish", "copy.duckdb", "--force"],
    "load": ["load", "../first.csv", "../second.csv", "--db", "main.duckdb"],
    "install": ["install", "main.duckdb"],
}
FILES = ("main.duckdb", "copy.duckdb")


def read_state(path):
    with duckdb.connect(path, read_only=True) as con:
        tables = [name for (name,) in con.execute("SHOW TABLES").fetchall()]
        contents = [con.execute(f"SELECT count(*), sum(hash(row)) FROM {name} AS row").fetchall() for name in tables]
        return tables, contents, con.execute("SELECT count(*) FROM duckdb_functions() WHERE NOT internal").fetchall()


class Job:
    """A command, with the states of its files before it and after it."""

    def __init__(self, directory, arguments):
        self.template_directory = directory / "template"
        self.directory = directory / "work"
        self.arguments = arguments
        self.template_directory.mkdir()
        (directory / "job.sql").write_text(
            "UPDATE old SET i = -i; CREATE TABLE new AS SELECT hash(i) FROM range(500000) t(i)"
        )
        for name in ("first", "second"):
            duckdb.execute(
                f"COPY (SELECT hash(i) // 1e9::INT AS x FROM range(200000) t(i)) TO '{directory / name}.csv'"
            )
        for name in FILES:
            with duckdb.connect(self.template_directory / name) as con:
                con.execute("CREATE TABLE old AS FROM range(1000) t(i)")
        self.reset()
        self.before = self.read_states()
        start = time.monotonic()
        assert run_cli(*arguments, cwd=self.directory).returncode == 0
        self.seconds = time.monotonic() - start
        self.after = self.read_states()
        assert self.after != self.before

    def reset(self):
        shutil.rmtree(self.directory, ignore_errors=True)
        shutil.copytree(self.template_directory, self.directory)

    def read_states(self):
        return [read_state(self.directory / name) for name in FILES]

    def assert_old_or_new(self):
        for current, old, new in zip(self.read_states(), self.before, self.after, strict=True):
            assert current in (old, new)


@pytest.fixture(scope="module", params=COMMANDS)
def job(request, tmp_path_factory):
    return Job(tmp_path_factory.mktemp(request.param), COMMANDS[request.param])


def test_kill_leaves_the_old_state_or_the_new(job):
    generator = random.Random(0)
    for _ in range(KILL_COUNT):
        job.reset()
        with subprocess.Popen(
            [SCRIPTS / "bayesql", *job.arguments], cwd=job.directory, stdout=subprocess.DEVNULL
        ) as process:
            time.sleep(job.seconds * generator.triangular(0, 1, 1))  # most of the writing comes late
            process.kill()

        job.assert_old_or_new()


@pytest.mark.parametrize("free_bytes", [0, 400_000])
def test_full_disk_leaves_the_old_state_or_the_new(job, free_bytes):
    job.reset()
    # A full disk stops a file from growing; it does not cut short a write to blocks that the file already has.
    limit = (job.directory / "main.duckdb").stat().st_size + free_bytes

    process = run_cli(
        *job.arguments, cwd=job.directory, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit,) * 2)
    )

    job.assert_old_or_new()
    assert "Traceback" not in process.stderr
    assert (process.returncode == 0) == (job.read_states() == job.after), process.stderr


def test_disk_that_fills_while_publishing_leaves_the_old_copy(database_file, tmp_path):
    copy = shutil.copy(database_file, tmp_path / "copy.duckdb")
    with duckdb.connect(database_file) as con:
        con.execute("CREATE TABLE new AS SELECT hash(i) FROM range(500000) t(i)")
    (tmp_path / "job.sql").write_text("SELECT 1")
    before, limit = (copy.read_bytes(), sorted(tmp_path.iterdir())), copy.stat().st_size

    process = run_cli(
        *["run", tmp_path / "job.sql", "--db", database_file, "--publish", copy, "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit,) * 2),
    )

    assert process.returncode == 1 and "copy.duckdb is not: " in process.stderr
    assert (copy.read_bytes(), sorted(tmp_path.iterdir())) == before
