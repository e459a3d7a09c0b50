import pytest

from tests.faults import trial


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with trial.rig(tmp_path_factory.mktemp("rig")) as running:
        yield running
