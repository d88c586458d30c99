import os
from pathlib import Path

import pytest

from treemill.device import cuda_obstacle

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHARED = Path(os.environ.get("TREEMILL_SHARED", Path(__file__).parents[2] / "shared"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (obstacle := cuda_obstacle()):
        if os.environ.get("TREEMILL_REQUIRE_GPU"):
            pytest.fail(f"TREEMILL_REQUIRE_GPU is set, but {obstacle}")
        pytest.skip(obstacle)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each device."""
    return request.param


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets that some tests read; they skip without it."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public data sets are absent; set TREEMILL_SHARED")
    return SHARED
