import pytest

import evidential_math as em


@pytest.fixture(autouse=True)
def _no_kernels():
    """Compiling would take most of these tests' time, and the kernels have their own."""
    with em.kernels.use_backend("torch"):
        yield
