"""Atomic file replacement: a reader, or a crash, finds either the old file or the complete new one."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayesql.errors import BayesqlError

type PathLike = str | os.PathLike[str]

_DUCKDB_MAGIC = b"DUCK"
_DUCKDB_MAGIC_OFFSET = 8
_ACL_ATTRIBUTE = "system.posix_acl_access"


def resolve_path(path: PathLike) -> Path:
    """Return the absolute path, with `~` and symbolic links resolved."""
    return Path(path).expanduser().resolve()


def get_wal_path(database: Path) -> Path:
    """Return the path of the write-ahead log of `database`."""
    return Path(f"{database}.wal")


def check_replaceable(path: PathLike, source: PathLike | None = None, *, is_database: bool = False) -> Path:
    """Return `path` resolved, or raise BayesqlError if it must not be written.

    Args:
        path: The file to create or replace.
        source: The database that the content comes from.
        is_database: Whether the new file is a DuckDB database. A database replaces only a database, and any other
            file only a file that is not one.
    """
    target = resolve_path(path)
    if not target.parent.is_dir():
        raise BayesqlError(f"Cannot write {path}: there is no directory {target.parent}.")
    if source is not None and target == resolve_path(source):
        raise BayesqlError(f"Cannot write {path}: that would replace the database {source}.")
    if target.suffix == ".wal" and _is_database(target.with_suffix("")):
        raise BayesqlError(f"Cannot write {path}: it is the write-ahead log of the database {target.stem}.")
    # DuckDB would replay the old log onto the new file. The log may be beside a link or beside its target.
    for wal_path in (get_wal_path(target), get_wal_path(Path(path).expanduser())):
        if is_database and wal_path.exists():
            raise BayesqlError(
                f"Cannot write {path}: {wal_path} exists, so a program is writing to it. "
                "Close that program, and open the file read-only from now on."
            )
    if not target.exists():
        return target
    if not target.is_file():
        raise BayesqlError(f"Cannot write {path}: it is not a regular file.")
    if _is_database(target) != is_database:
        raise BayesqlError(f"Cannot replace {path}: it is {'not ' if is_database else ''}a DuckDB database.")
    if not (is_database or os.access(target, os.W_OK)):
        raise BayesqlError(f"Cannot replace {path}: it is write-protected.")
    return target


@contextmanager
def create_temporary_path(path: Path) -> Iterator[Path]:
    """Yield a path with the name of `path`, in a private directory beside it that is deleted afterwards."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as directory:
        yield Path(directory, path.name)


@contextmanager
def replace_file(path: PathLike, *, copy_of: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The new file gets the owner, group, mode and access control list of the file that it replaces.

    Args:
        path: The file to create or replace.
        copy_of: The database that the new file is a copy of, whose permissions limit those of the copy.
    """
    target = check_replaceable(path, copy_of, is_database=copy_of is not None)
    with create_temporary_path(target) as temporary_path:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        check_replaceable(path, copy_of, is_database=copy_of is not None)  # the block may have run for a long time
        if target.exists():
            _copy_access_rights(target, temporary_path)
        if copy_of is not None:
            _limit_mode(temporary_path, resolve_path(copy_of), is_new=not target.exists())
        temporary_path.replace(target)


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(_DUCKDB_MAGIC_OFFSET)
        # The magic number is followed by a little-endian version, whose high bytes no text file has.
        header = file.read(len(_DUCKDB_MAGIC) + 8)
    return header.startswith(_DUCKDB_MAGIC) and header.endswith(b"\0")


def _read_acl(path: Path) -> bytes | None:
    has_acl = hasattr(os, "listxattr") and _ACL_ATTRIBUTE in os.listxattr(path)
    return os.getxattr(path, _ACL_ATTRIBUTE) if has_acl else None


def _copy_access_rights(old_path: Path, new_path: Path) -> None:
    old_status = old_path.stat()
    if old_status.st_gid != new_path.stat().st_gid:
        try:
            os.chown(new_path, -1, old_status.st_gid)
        except PermissionError:
            raise BayesqlError(
                f"Cannot replace {old_path} and keep its group {old_status.st_gid}: you are not a member of that group."
            ) from None
    if old_status.st_uid != new_path.stat().st_uid:
        with suppress(PermissionError):  # only root can transfer ownership
            os.chown(new_path, old_status.st_uid, -1)
    if acl := _read_acl(old_path):
        os.setxattr(new_path, _ACL_ATTRIBUTE, acl)
    new_path.chmod(stat.S_IMODE(old_status.st_mode))


def _limit_mode(copy_path: Path, source: Path, is_new: bool) -> None:
    """Remove the permissions that `source` does not grant, except those of a group or ACL set on an earlier copy."""
    copy_status, source_status = copy_path.stat(), source.stat()
    other_mode = source_status.st_mode & stat.S_IRWXO
    is_same_group = copy_status.st_gid == source_status.st_gid
    if not is_new and (not is_same_group or _read_acl(copy_path)):
        group_mode = stat.S_IRWXG
    else:
        group_mode = source_status.st_mode & stat.S_IRWXG if is_same_group else other_mode << 3
    copy_path.chmod(copy_status.st_mode & (stat.S_IRWXU | group_mode | other_mode))
