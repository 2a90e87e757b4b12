"""Each family of the library against the suite of laws."""

from collections.abc import Iterator

from ... import laws
from ...claim import Evidence, Settings, claim
from ...families import all_families


def _register(name: str, subject: laws.Subject) -> None:
    @claim(
        f"laws.{name}", "The library", f"{subject.family.__name__} obeys the laws of every family."
    )
    def check(settings: Settings) -> Iterator[Evidence]:
        examples = settings.pick(3, 20, 300)
        for law, statement in laws.LAWS.items():
            if law == "symmetries":
                if not subject.symmetries:
                    continue
                statement = f"{statement[:-1]}: {', '.join(subject.symmetries)}."
            try:
                laws.check(
                    subject, [law], examples=examples, seed=settings.entropy, device=settings.device
                )
            except AssertionError as error:
                yield Evidence("property", False, f"{error}.{settings.repeat}")
            else:
                yield Evidence("property", True, statement, figures={"examples": examples})


for _name, _entry in all_families().items():
    _register(_name, _entry.laws)
