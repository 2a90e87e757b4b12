"""The claims in a user's own file."""

import importlib.util
import shlex
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from .claim import REGISTRY, Claim, Settings
from .claims import all_claims

_MODULE = "_verified_claims"  # not the file's own name, which may be that of a loaded module
_VERDICTS = "holds", "qualified", "refuted", "inconclusive"


class LoadError(Exception):
    """A file gives no claims to check."""


@dataclass(frozen=True)
class FileSettings(Settings):
    """Settings whose command to repeat a check names the file."""

    file: str = ""

    @property
    def repeat(self) -> str:
        return super().repeat.replace(f"verify {self.claim}", f"verify {shlex.quote(self.file)}", 1)


@contextmanager
def claims_in(file: str) -> Iterator[list[Claim]]:
    """The claims that importing a file registers. Meanwhile it can import its siblings."""
    path = Path(file).resolve()
    if not path.is_file():
        raise LoadError(f"there is no file {file}")
    all_claims()  # now, or importing one of ours would make it the file's
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.parent))
    try:
        with mock.patch.dict(REGISTRY, clear=True):
            try:
                spec.loader.exec_module(module)
            except (Exception, SystemExit) as error:
                frames = traceback.extract_tb(error.__traceback__)
                lines = [f", line {f.lineno}," for f in frames if f.filename == str(path)]
                cause = f"{type(error).__name__}: {error}".removesuffix(": ")
                raise LoadError(f"importing {file}{''.join(lines[-1:])} raised {cause}") from error
            claims = list(REGISTRY.values())
        _require_sound(claims, file)
        yield claims
    finally:
        sys.path.remove(folder)
        del sys.modules[_MODULE]


def _require_sound(claims: list[Claim], file: str) -> None:
    if not claims:
        raise LoadError(
            f"{file} has no claim; decorate a function with @claim(id, place, statement)"
        )
    for claim in claims:
        if not all(isinstance(x, str) for x in (claim.id, claim.place, claim.statement)):
            raise LoadError(f"the id, place and statement of the claim {claim.id!r} must be text")
        if claim.expected not in _VERDICTS:
            raise LoadError(f"{claim.id} expects {claim.expected!r}, which is none of {_VERDICTS}")
