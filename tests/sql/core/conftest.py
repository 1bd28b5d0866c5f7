import shutil

import pytest

import bayesql


@pytest.fixture
def samples_copy(samples_file, tmp_path):
    """A connection of the test's own, outside a transaction, so that it outlives errors and may change settings."""
    with bayesql.connect(shutil.copy(samples_file, tmp_path)) as con:
        yield con
