"""Checks a closed form by the three independent routes, as one claim."""

from collections.abc import Iterator
from dataclasses import replace

from . import contract, monte_carlo, symbolic
from .claim import Evidence, Settings, claim
from .models import Models
from .quantities import Quantity

# Every closed form under verification, by the id of its claim; the accuracy tables list them.
CLOSED_FORMS: dict[str, tuple[Quantity, Models]] = {}


def three_routes(quantity: Quantity, models: Models, settings: Settings) -> Iterator[Evidence]:
    yield symbolic.check(quantity, models.proved[: settings.pick(1, 2, None)], settings)
    yield monte_carlo.check(quantity, models.sampled, settings)
    yield contract.check(quantity, models.fuzzed, settings)


def closed_form(quantity: Quantity, models: Models, *, light: bool = False) -> None:
    """Register the claim that the library computes a quantity correctly for a family.

    There is no time for every claim at full effort. A ``light`` one takes only Monte Carlo in a
    quick run, and all three routes at a quick run's effort by default.
    """
    model = models.sampled
    id = f"closed-form.{model.name}.{quantity.name}"
    CLOSED_FORMS[id] = quantity, models
    statement = f"The library's {quantity.title} is exact for the {model.title} family."

    @claim(id, "The library", statement, formula=quantity.formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        if light and settings.level == "quick":
            yield monte_carlo.check(quantity, model, settings)
        else:
            yield from three_routes(quantity, models, replace(settings, light=light))
