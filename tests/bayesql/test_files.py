import os
import shutil

import pytest

from bayesql import BayesqlError
from bayesql.files import replace_file

requires_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can set any owner and group")


def copy_database(source, target):
    with replace_file(target, copy_of=source) as temporary_path:
        shutil.copyfile(source, temporary_path)
    return target.stat()


@pytest.mark.parametrize(
    ("source_mode", "old_mode", "expected"),
    [(0o600, None, 0o600), (0o640, None, 0o640), (0o644, 0o600, 0o600), (0o600, 0o644, 0o600), (0o664, 0o444, 0o444)],
)
def test_copy_grants_no_more_than_its_source(database_file, tmp_path, source_mode, old_mode, expected):
    target = tmp_path / "copy.duckdb"
    database_file.chmod(source_mode)
    if old_mode:
        shutil.copy(database_file, target).chmod(old_mode)

    assert copy_database(database_file, target).st_mode & 0o777 == expected


@requires_root
def test_copy_keeps_the_owner_and_group_that_it_was_given(database_file, tmp_path):
    database_file.chmod(0o600)
    target = shutil.copy(database_file, tmp_path / "copy.duckdb")
    os.chown(target, 1234, 5678)
    target.chmod(0o640)

    status = copy_database(database_file, target)

    assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (1234, 5678, 0o640)


@requires_root
def test_new_copy_in_another_group_grants_that_group_nothing(database_file, tmp_path):
    os.chown(database_file, -1, 5678)
    database_file.chmod(0o640)

    assert copy_database(database_file, tmp_path / "copy.duckdb").st_mode & 0o777 == 0o600


def test_link_and_mode_of_an_output_file_are_kept(tmp_path):
    (target := tmp_path / "target.csv").write_text("12345678DUCKS,DUCKLINGS")
    target.chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)

    with replace_file(link) as temporary_path:
        temporary_path.write_text("new")

    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize("path", ["~/test.duckdb", "~/symbolic.csv", "~/hard.csv", "~/test.duckdb.wal"])
def test_output_never_replaces_a_database(database_file, tmp_path, monkeypatch, path):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "symbolic.csv").symlink_to(database_file)
    (tmp_path / "hard.csv").hardlink_to(database_file)

    with pytest.raises(BayesqlError, match="database"), replace_file(path):
        pass
