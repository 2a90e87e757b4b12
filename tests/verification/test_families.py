"""The families' models, and how they are found."""

import subprocess
import sys
from pathlib import Path

import pytest
from evidential_math.verification.claims import all_claims
from evidential_math.verification.derivation.algebra import is_zero
from evidential_math.verification.derivation.quantities import QUANTITIES
from evidential_math.verification.families import all_families, gamma
from evidential_math.verification.families.dirichlet import DIRICHLET, MANY_CLASSES
from evidential_math.verification.numerics.oracle import derivation

import evidential_math as em

BY_NAME = {quantity.name: quantity for quantity in QUANTITIES}


@pytest.mark.parametrize("name", ["entropy", "kl", "outer-nll-soft", "outer-squared"])
def test_grouped_classes_agree_with_the_integral_over_the_simplex(name):
    """With both groups at one class's values, K = 4 is a case of either model."""
    (grouped,), (integrated,) = (derivation(BY_NAME[name], m) for m in (MANY_CLASSES, DIRICHLET[4]))
    merged = {v[3]: v[2] for v in MANY_CLASSES.symbols.values() if v}
    counts = dict(zip(MANY_CLASSES.counts[2:], (2, 0), strict=True))
    assert is_zero(grouped.subs(counts) - integrated.subs(merged))


def test_every_family_of_the_library_has_an_entry():
    public = [getattr(em, name) for name in em.__all__]
    ours = {x for x in public if isinstance(x, type) and em.Family in x.__mro__[1:]}
    assert {entry.sampled.family for entry in all_families().values()} == ours


def test_one_new_file_gives_a_family_its_claims(tmp_path):
    """The new family is the Gamma under another name."""
    source = Path(gamma.__file__).read_text("utf-8")
    source = source.replace('"gamma"', '"twin"').replace('"poisson"', '"twin-likelihood"')
    (tmp_path / "twin.py").write_text(source, "utf-8")
    script = f"""
from evidential_math.verification import claim, families, runner

families.__path__.append({str(tmp_path)!r})
print(*(found.id for found in runner.select("*twin*")))
assert runner.examine(*runner.select("closed-form.twin.kl"), claim.Settings("quick")).as_expected
"""
    found = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    library = {claim.id for claim in all_claims() if claim.place == "The library"}
    expected = {id.replace("gamma", "twin") for id in library if ".gamma" in id}
    # The entropies of a count have no closed form, so the Gamma's have an oracle of their own.
    expected -= {
        f"closed-form.twin.{name}"
        for name in ("total-entropy", "aleatoric-entropy", "mutual-information")
    }
    assert set(found) == expected | {"method.head.twin-likelihood"}
