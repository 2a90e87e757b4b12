"""The tensors that stand for a model's prediction."""

from typing import Any

from torch import Tensor, distributions

from ..families.base import Family

_THETA: dict[type, dict[str, str]] = {
    distributions.Bernoulli: {"probs": "probs"},
    distributions.Categorical: {"probs": "probs"},
    distributions.Poisson: {"rate": "rate"},
    distributions.MultivariateNormal: {
        "mean": "mean",
        "variance": "variance",
        "covariance": "covariance_matrix",
    },
}


def parameters_of(prediction: Any) -> dict[str, Tensor]:
    """The default of `Plan.read`."""
    if isinstance(prediction, Tensor):
        return {"output": prediction}
    if isinstance(prediction, distributions.Independent):
        return parameters_of(prediction.base_dist)
    for kind, attributes in _THETA.items():
        if isinstance(prediction, kind):
            return {name: getattr(prediction, attribute) for name, attribute in attributes.items()}
    if isinstance(prediction, Family):
        return prediction._parameters()
    if isinstance(prediction, distributions.Distribution):
        return {"mean": prediction.mean, "variance": prediction.variance}
    raise TypeError(
        f"the model returned a {type(prediction).__name__}: return a tensor or a distribution, "
        "or pass `read` to name the tensors in it"
    )
