import os
import shutil

import duckdb
import pytest

import bayesql
from support import DATA, SAMPLES

# An index out of bounds in a kernel then fails its query. Numba reads this when the first kernel is loaded.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ.setdefault("NUMBA_OPT", "1")  # compiles sooner


@pytest.fixture(scope="session")
def installed_file(tmp_path_factory):
    """A closed file with the functions and nothing else. Copy it rather than write to it."""
    path = tmp_path_factory.mktemp("installed") / "installed.duckdb"
    bayesql.connect(path).close()
    return path


@pytest.fixture(scope="session")
def samples_file(installed_file, tmp_path_factory):
    """A closed file with the functions and the sample tables."""
    path = shutil.copy(installed_file, tmp_path_factory.mktemp("samples") / "samples.duckdb")
    with duckdb.connect(path) as con:
        for table, name in SAMPLES.items():
            con.execute(
                f"""CREATE TABLE {table} AS SELECT COLUMNS(lambda c: c NOT IN ('column00', ''))
                    FROM read_csv(?, header = true, nullstr = 'NA')""",
                [str(DATA / name)],
            )
    return path


@pytest.fixture
def database_file(installed_file, tmp_path):
    """A file of the test's own, with the functions: fill it, close it, and hand it to another client."""
    return shutil.copy(installed_file, tmp_path / "test.duckdb")


@pytest.fixture(scope="session")
def _shared_databases(samples_file, tmp_path_factory):
    # Kernels belong to a database, so the connection without them needs a file of its own.
    directory = tmp_path_factory.mktemp("shared")
    with (
        bayesql.connect(shutil.copy(samples_file, directory / "python.duckdb")) as python,
        duckdb.connect(shutil.copy(samples_file, directory / "stored.duckdb")) as stored,
    ):
        yield {"python": python, "stored": stored}


def _yield_in_transaction(con):
    con.begin()
    yield con
    con.rollback()
    con.execute("RESET threads; RESET memory_limit; RESET max_temp_directory_size")


@pytest.fixture
def db(_shared_databases):
    """A Python connection with the sample tables, rolled back after the test.

    An error aborts its transaction, so a test that expects one ends with it, or takes one case per parameter.
    """
    yield from _yield_in_transaction(_shared_databases["python"])


@pytest.fixture
def stored_db(_shared_databases):
    """Like db, but with only what the file stores: no kernels."""
    yield from _yield_in_transaction(_shared_databases["stored"])


@pytest.fixture(params=["db", "stored_db"])
def any_db(request):
    """Runs the test twice, for a function that must work everywhere."""
    return request.getfixturevalue(request.param)
