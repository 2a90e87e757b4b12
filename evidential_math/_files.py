"""Writes a file whole or not at all, and finds out beforehand whether it can."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is complete and on the disk."""
    with _draft_of(path) as draft:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


def require_writable(*paths: Path) -> None:
    """Make the files' folders, and raise now the `OSError` that `replacing` would raise later."""
    for path in paths:
        with _draft_of(path) as draft:
            with suppress(FileExistsError):  # the draft's error says better what is in the way
                path.parent.mkdir(parents=True)
            draft.write_bytes(b"0")  # a full disk may still take an empty file
            if path.is_dir():
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if _is_protected(path):
                raise OSError(errno.EPERM, os.strerror(errno.EPERM))


def _is_protected(path: Path) -> bool:
    """In a sticky folder such as /tmp, only root and the two owners may replace a file."""
    folder = path.parent.stat()
    if not (folder.st_mode & stat.S_ISVTX and path.exists()):
        return False
    return os.geteuid() not in (0, folder.st_uid, path.lstat().st_uid)


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    """A place beside ``path``, which is empty again afterwards. Errors name ``path``."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
