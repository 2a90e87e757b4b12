"""The three routes at less effort, for the many claims of the NIW and of the measures."""

from collections.abc import Iterator
from dataclasses import asdict

from .. import monte_carlo, routes
from ..claim import Evidence, Settings, T, claim
from ..quantities import Quantity
from . import Models
from .normal_inverse_wishart import FACTORED_NIW, NIW

# Proofs take the Cholesky factor as the parameter, which keeps square roots out of them.
NIW_MODELS = Models((FACTORED_NIW[2], FACTORED_NIW[1]), NIW, (NIW,))


class _Lighter(Settings):
    """A run with the effort of a quick one. The command that repeats it keeps its own level."""

    def pick(self, quick: T, default: T, thorough: T) -> T:
        return quick


def closed_form(quantity: Quantity, models: Models) -> None:
    """As `routes.closed_form`, which is what a thorough run does.

    A default run takes all three routes with the effort of a quick one. A quick run only draws
    samples, since SymPy takes about a second for each of these claims.
    """
    model = models.sampled
    id = f"closed-form.{model.name}.{quantity.name}"
    routes.CLOSED_FORMS[id] = quantity, models
    statement = f"The library's {quantity.title} is exact for the {model.title} family."

    @claim(id, "The library", statement, formula=quantity.formula)
    def check(settings: Settings) -> Iterator[Evidence]:
        if settings.level == "quick":
            yield monte_carlo.check(quantity, model, settings)
        else:
            effort = settings if settings.level == "thorough" else _Lighter(**asdict(settings))
            yield from routes.three_routes(quantity, models, effort)
