"""Whether a true second-order distribution is the one minimiser of its own expected loss."""

import numpy as np

from ...families.chart import Array
from . import laws
from .descent import descend
from .finding import Finding, witnesses
from .landscape import survey
from .noise import Noise
from .risk import Risk


def _under(truth: Array, risk: Risk) -> Risk:
    """The risk when the labels come from the truth's predictive."""
    chart = risk.chart
    return Risk(risk.loss, chart, laws.discretise(chart.member(truth).predictive(), chart.family))


def _beaten(own: Risk, pair: Array, searched: str) -> Finding:
    truth, rival = witness = witnesses(own, ["the truth", "a rival"], pair)
    summary = (
        "With labels from a true second-order distribution, another member does at least as "
        f"well: its risk is {rival['risk']:.8g}, against {truth['risk']:.8g}."
    )
    return Finding(False, summary, witness, searched)


def by_twins(risk: Risk, twins: Array) -> Finding:
    """A counterexample from members that have one predictive.

    Taken as the truth, each gives the same labels and so the same risk, and at most one of them
    can be that risk's only minimiser.
    """
    shared = _under(twins[0], risk)
    order = np.argsort(shared.values(twins))
    witness = witnesses(shared, ["the truth", "a rival"], twins[order[[-1, 0]]])
    truth, rival = witness
    summary = (
        "This is the family's doing, not the loss's: no loss for the "
        f"{risk.chart.family.__name__} is proper, not even one that gives the exact Bayes "
        f"posterior. Members with the spreads {truth['spread']:.3g} and {rival['spread']:.3g} give "
        "the same law of labels, so no loss can single out each in turn. Here their risks are "
        f"{truth['risk']:.6g} and {rival['risk']:.6g}."
    )
    searched = "Three truths that share one predictive."
    return Finding(False, summary, witness, searched, forced_by_family=True)


def by_search(risk: Risk, noise: Noise, random: np.random.Generator) -> Finding:
    """For a family such as the Gamma, whose predictive may determine the member."""
    chart = risk.chart
    truths = chart.truths()
    searched = "Three truths, with evidence from 0.7 to 12; each risk over the same range as above."
    # A loss that couples its examples sees a small fixed sample of labels, whose minimiser is only
    # near the truth.
    clearly = 1.0 if risk.loss.coupled else 1e-5
    # Rounding error moves a minimiser too, the more so the flatter the risk is.
    clearly += 1e3 * float(noise.of_value(truths, np.zeros(len(truths))).max()) / noise.scale
    witness, confirmed, left_out = [], True, ""
    for truth in truths:
        try:
            own = _under(truth, risk)
        except ValueError as error:
            confirmed, left_out = False, f"Not every truth could be tried: {error}."
            continue
        rivals, land = [descend(own, noise, truth[None]).x[0]], None
        if chart.distance(rivals[0], truth) <= clearly:
            land = survey(own, noise, random)
            rivals += [land.best, *(course.x[1] for course in land.having("flat"))]
            rivals += [] if land.rival is None else [land.rival]
        for rival in rivals:
            pair = np.stack([truth, rival])
            values = own.values(pair)
            as_good = values[1] <= values[0] + noise.of_value(truth, values[0])
            if as_good and chart.distance(rival, truth) > clearly:
                return _beaten(own, pair, searched)
        if land is not None and land.rays.falling:
            summary = (
                "With labels from a true second-order distribution, the risk is unbounded below."
            )
            pair = np.stack([truth, land.rays.falling[0].x[-1]])
            return Finding(
                False, summary, witnesses(own, ["the truth", "on the way"], pair), searched
            )
        confirmed &= land is not None and land.attained and chart.distance(land.best, truth) < 1e-7
        witness += witnesses(own, ["a truth", "its risk's minimiser"], np.stack([truth, rivals[0]]))
    if confirmed:
        tried = 0
        for truth in chart.scatter(10 ** np.arange(-1, 4.1, 0.25), random, 3.0):
            try:
                own = _under(truth, risk)
            except ValueError:  # its labels have too long a tail
                continue
            pair = np.stack([truth, descend(own, noise, truth[None]).x[0]])
            values, tried = own.values(pair), tried + 1
            # At high evidence the risk is so flat that the law's truncation moves the minimiser.
            if values[0] - values[1] > 1e-6 * noise.scale + noise.of_value(pair, values).sum():
                return _beaten(own, pair, f"{searched} Then truths with evidence from 0.1 on.")
        searched += f" No descent beat any of {tried} more, with evidence from 0.1 to 1e4."
        summary = "Each of three true distributions is the one minimiser of its own expected loss."
        return Finding(True, summary, witness, searched)
    summary = (
        left_out or "The minimisers could not be told from the truths, nor shown to equal them."
    )
    return Finding(None, summary, witness, searched)
