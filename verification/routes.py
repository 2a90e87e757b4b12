"""Checks a closed form by the three independent routes, as one claim."""

from collections.abc import Iterator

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


def closed_form(quantity: Quantity, models: Models) -> None:
    """Register the claim that the library computes a quantity correctly for a family."""
    model = models.sampled
    id = f"closed-form.{model.name}.{quantity.name}"
    CLOSED_FORMS[id] = quantity, models
    statement = f"The library's {quantity.title} is exact for the {model.title} family."
    register = claim(id, "The library", statement, formula=quantity.formula)
    register(lambda settings: three_routes(quantity, models, settings))
