"""Keeps machine code on disk, from one process to the next.

An entry is a checksum of its key and its code, and then the code. Whatever goes wrong here costs
only a compilation. ``EVIDENTIAL_MATH_CACHE_DIR`` names another folder than the user's cache, and
``EVIDENTIAL_MATH_NO_CACHE=1`` turns all this off.
"""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 128 << 20
_SHELVES = 16  # folders with equal shares of the limit, so that a write looks through only one
_SUFFIX = ".kernel"  # nothing else is ever deleted
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_FAILURES = OSError, RuntimeError  # the second, for a user without a home


def read(key: bytes) -> bytes | None:
    """The code that was stored under a key, if it is whole and nobody else could have made it."""
    with suppress(*_FAILURES):
        if (path := _path(key)) and _is_private(path.parent) and _is_private(path):
            entry = path.read_bytes()
            checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
            if checksum == _checksum(key, code):
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path)
                return code
    return None


def write(key: bytes, code: bytes) -> None:
    """Store code under a key, and drop what has not been used for longest if there is no room."""
    with suppress(*_FAILURES):
        if (path := _path(key)) and len(code) < MOST_BYTES // _SHELVES:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(path.parent):
                _make_room(path.parent, _CHECKSUM_BYTES + len(code))
                descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
                with open(descriptor, "wb") as file:
                    file.write(_checksum(key, code) + code)
                os.replace(draft, path)


def _path(key: bytes) -> Path | None:
    if os.environ.get("EVIDENTIAL_MATH_NO_CACHE", "") not in ("", "0"):
        return None
    chosen = os.environ.get("EVIDENTIAL_MATH_CACHE_DIR")
    folder = Path(chosen or platformdirs.user_cache_dir("evidential-math", appauthor=False))
    name = hashlib.sha256(key)
    shelf = f"kernels-{name.digest()[0] % _SHELVES:x}"
    return folder.expanduser() / shelf / f"{name.hexdigest()}{_SUFFIX}"


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _is_private(path: Path) -> bool:
    """Whether it is this user's, and no other may write to it. Windows has no such modes."""
    status = path.lstat()
    return sys.platform == "win32" or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _make_room(shelf: Path, needed: int) -> None:
    entries = []
    for entry in list(os.scandir(shelf)):
        with suppress(FileNotFoundError):  # another process has just moved it
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        if (needed := needed + size) > MOST_BYTES // _SHELVES:
            Path(path).unlink(missing_ok=True)
