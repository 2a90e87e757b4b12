"""The textbook forms that `evidential_math.verification.textbook` lacks, in eager torch."""

import math

import torch
from evidential_math.verification import textbook
from torch.nn.functional import one_hot, softplus


def with_entropy(a, y):
    return textbook.dirichlet_outer(a, y) - 0.01 * textbook.dirichlet_entropy(a)


def beta_inner(a, b, y):
    return (a + b).log() - torch.where(y == 1, a, b).log()


def beta_outer(a, b, y):
    return (a + b).digamma() - torch.where(y == 1, a, b).digamma()


def _whitened(loc, tril, y):
    z = torch.linalg.solve_triangular(tril, (y - loc).unsqueeze(-1), upper=False)
    return z.square().sum((-1, -2)), tril.diagonal(dim1=-1, dim2=-2).log().sum(-1), loc.shape[-1]


def niw_inner(loc, kappa, df, tril, y):
    distance, half_log_det, size = _whitened(loc, tril, y)
    shrinkage = kappa / (1 + kappa)
    gammas = ((df - size + 1) / 2).lgamma() - ((df + 1) / 2).lgamma()
    tail = (df + 1) / 2 * (shrinkage * distance).log1p()
    return gammas + size / 2 * (math.pi / shrinkage).log() + half_log_det + tail


def niw_outer(loc, kappa, df, tril, y):
    distance, half_log_det, size = _whitened(loc, tril, y)
    digammas = sum(((df - i) / 2).digamma() for i in range(size))
    return half_log_det + 0.5 * (df * distance + size / kappa + size * math.log(math.pi) - digammas)


def _brier(a, e):
    total = a.sum(-1, keepdim=True)
    p = a / total
    return ((e - p).square() + p * (1 - p) / (total + 1)).sum(-1)


def _uniform_kl(a):
    return -textbook.dirichlet_entropy(a) - math.lgamma(a.shape[-1])


def _labels(a, y):
    return one_hot(y, a.shape[-1]).to(a.dtype)


def sensoy(a, y):
    e = _labels(a, y)
    return _brier(a, e) + _uniform_kl(e + (1 - e) * a)


def kopetzki(a, y):
    return _brier(a, _labels(a, y)) + 0.1 * _uniform_kl(a)


def tsiligkaridis(a, y):
    e, total = _labels(a, y), a.sum(-1, keepdim=True)
    x, masked = e * (total - a) + (1 - e) * a, e + (1 - e) * a
    moments = (x + 4).lgamma() - x.lgamma() - (total + 4).lgamma() + total.lgamma()
    fisher = masked.polygamma(1) - masked.sum(-1, keepdim=True).polygamma(1)
    return moments.exp().sum(-1) ** 0.25 + 0.05 * ((masked - 1).square() * fisher).sum(-1)


def bao(a, y):
    total = a.sum(-1)
    (confidence, guess), vacuity = (a / total.unsqueeze(-1)).max(-1), a.shape[-1] / total
    right = -0.1 * confidence * (1 - vacuity + 1e-10).log()
    wrong = -0.9 * (1 - confidence) * (vacuity + 1e-10).log()
    return textbook.dirichlet_inner(a, y) + torch.where(guess == y, right, wrong)


def malinin2018(a, y):
    target = 1000 * ((1 - 1e-4 * a.shape[-1]) * _labels(a, y) + 1e-4)
    return textbook.dirichlet_kl(target, a) + textbook.dirichlet_kl(torch.ones_like(a[0]), a)


def malinin2019(a, y):
    return (textbook.dirichlet_kl(a, 1 + 100 * _labels(a, y)) + _uniform_kl(a)) / 100


def huseljic(a, y):
    return 0.95 * textbook.dirichlet_inner(a, y) + 0.05 * _uniform_kl(a)


def _penalised(penalty):
    def loss(gamma, nu, alpha, beta, y):
        error = (y - gamma).abs()
        return textbook.nig_inner(gamma, nu, alpha, beta, y) + penalty(error, nu, alpha, beta)

    return loss


amini = _penalised(lambda r, nu, alpha, beta: 0.01 * r * (2 * nu + alpha))
liu = _penalised(lambda r, nu, alpha, beta: r + 0.01 * r * (nu + 2 * alpha))
pandey = _penalised(lambda r, nu, alpha, beta: 0.1 * r * (nu + alpha + 1 / beta) + 0.25 * nu)
meinert = _penalised(
    lambda r, nu, alpha, beta: 0.01 * r * r * alpha * nu / (beta * (1 + nu)) * (2 * nu + alpha)
)


def nig_head(loss):
    def from_raw(raw, y):
        gamma, nu, alpha, beta = raw.unbind(-1)
        return loss(gamma, softplus(nu), 1 + softplus(alpha), softplus(beta), y)

    return from_raw


def dirichlet_head(loss):
    return lambda raw, y: loss(1 + softplus(raw), y)


def mutual_information(a, y):
    total = a.sum(-1, keepdim=True)
    p = a / total
    return (p * ((a + 1).digamma() - (total + 1).digamma() - p.log())).sum(-1)


def vacuity(a, y):
    return a.shape[-1] / a.sum(-1)


def total_variance(gamma, nu, alpha, beta, y):
    aleatoric = beta / (alpha - 1)
    return aleatoric + aleatoric / nu
