import json
import os
from pathlib import Path

import hypothesis
import pytest

os.environ["MPLBACKEND"] = "agg"

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """Load a file of the reference data, or skip the test where there are none."""

    def load(name):
        if not (DATA / name).exists():
            pytest.skip("the reference data (shared/data, beside the checkout) are absent")
        return json.loads((DATA / name).read_text(encoding="utf-8"))

    return load


@pytest.fixture
def pyhf_backend():
    """Put pyhf's default backend back after a test that sets another."""
    import pyhf

    yield pyhf
    pyhf.set_backend("numpy", "scipy", precision="64b")
