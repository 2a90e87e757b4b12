"""Each method trains a small model to a useful fit."""

import torch
from torch.distributions import Independent, Normal

import evidential_math as em

LATENT = 6


class Gaussian(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.loc, self.log_scale = (torch.nn.Parameter(0.1 * torch.randn(LATENT)) for _ in range(2))

    def log_prob(self, h):
        normal = Normal(self.loc, self.log_scale.exp(), validate_args=False)
        return Independent(normal, 1, validate_args=False).log_prob(h)


def head_for(case):
    classes = case.size if case.family is em.Dirichlet else None
    densities = [Gaussian() for _ in range(3)]
    if case.kind is em.methods.Charpentier2020 and classes:
        return em.nn.PosteriorNetworkHead(densities, [40] * 3)
    if case.kind is em.methods.Kotelevskii2023 and classes:
        return em.nn.FederatedPosteriorHead(LATENT, densities, [40] * 3)
    if case.kind is em.methods.Charpentier2022 and case.family is not em.NormalInverseWishart:
        return em.nn.NaturalPosteriorHead(LATENT, Gaussian(), case.family, classes=classes)
    if case.kind is em.methods.MeinertLavin2021:
        return em.nn.NormalInverseWishartHead(LATENT, 2, activation="exp", df_per_kappa=1)
    if case.kind in (em.methods.Malinin2018, em.methods.Malinin2019):
        return case.head_kind(LATENT, case.size, activation="exp", lower_bound=0)
    if case.kind in (em.methods.Chen2024, em.methods.Chen2025):
        return case.head_kind(LATENT, case.size, lower_bound=0.1)
    return case.head_kind(LATENT, case.size)


def test_a_useful_fit(case):
    def sample(n):
        u = torch.rand(n)
        noisy = (u + 0.02 * torch.randn(n)).clamp(0, 0.999)
        return torch.stack([4 * u - 2, torch.zeros(n)], -1), case.target(noisy)

    encoder = torch.nn.Sequential(
        torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, LATENT)
    )
    head = head_for(case)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 0.05, (0.8, 0.9))
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, 120)
    x, y = sample(120)
    far = x + torch.tensor([0.0, 3.0])
    for step in range(120):
        h, given = encoder(x), {"epoch": step / 10, "step": 300 * step}
        if "ood" in case.needs:
            given["ood"] = head(encoder(far))
        if isinstance(head, em.nn.FederatedPosteriorHead):
            q, inputs = case.arguments(head(h, y), log_evidence=head.log_evidence(h, y))
        else:
            q, inputs = case.arguments(head(h), **given)
        optimizer.zero_grad()
        case.method(q, y, **inputs).backward()
        optimizer.step()
        schedule.step()

    x, y = sample(300)
    q = head(encoder(x))
    if case.family in (em.Dirichlet, em.Beta):
        predicted = q.mean.argmax(-1) if case.family is em.Dirichlet else q.mean > 0.5
        assert (predicted == y).float().mean() > 0.9
    else:
        assert (q.predictive().mean - y).square().mean() < 0.1 * y.float().var(0).mean()
    if "ood" in case.needs:
        outside = head(encoder(x + torch.tensor([0.0, 3.0])))
        inside, outside = (em.measures.mutual_information(q).median() for q in (q, outside))
        assert outside > 2 * inside
