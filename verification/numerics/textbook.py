"""The formulas as papers print them and other libraries run them, for comparison."""

import math

import torch
from torch import Tensor


def nig_inner(gamma: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor, y: Tensor) -> Tensor:
    omega = 2 * beta * (1 + nu)
    tail = (alpha + 0.5) * torch.log(nu * (y - gamma) ** 2 + omega) - alpha * omega.log()
    return 0.5 * torch.log(math.pi / nu) + tail + alpha.lgamma() - (alpha + 0.5).lgamma()


def nig_outer(gamma: Tensor, nu: Tensor, alpha: Tensor, beta: Tensor, y: Tensor) -> Tensor:
    return 0.5 * (
        alpha / beta * (y - gamma) ** 2 + 1 / nu + torch.log(2 * math.pi * beta) - alpha.digamma()
    )


def gamma_inner(alpha: Tensor, beta: Tensor, y: Tensor) -> Tensor:
    coefficient = (y + alpha).lgamma() - (y + 1).lgamma() - alpha.lgamma()
    return (alpha + y) * beta.log1p() - alpha * beta.log() - coefficient


def gamma_outer(alpha: Tensor, beta: Tensor, y: Tensor) -> Tensor:
    return alpha / beta - y * (alpha.digamma() - beta.log()) + (y + 1).lgamma()


def dirichlet_inner(a: Tensor, y: Tensor) -> Tensor:
    return a.sum(-1).log() - a.gather(-1, y.unsqueeze(-1)).squeeze(-1).log()


def dirichlet_outer(a: Tensor, y: Tensor) -> Tensor:
    return a.sum(-1).digamma() - a.gather(-1, y.unsqueeze(-1)).squeeze(-1).digamma()


def _log_beta(a: Tensor) -> Tensor:
    return a.lgamma().sum(-1) - a.sum(-1).lgamma()


def dirichlet_entropy(a: Tensor) -> Tensor:
    total = a.sum(-1)
    return _log_beta(a) + (total - a.shape[-1]) * total.digamma() - ((a - 1) * a.digamma()).sum(-1)


def dirichlet_kl(a: Tensor, b: Tensor) -> Tensor:
    expected_log = a.digamma() - a.sum(-1, keepdim=True).digamma()
    return _log_beta(b) - _log_beta(a) + ((a - b) * expected_log).sum(-1)
