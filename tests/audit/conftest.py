import pytest

from tests.support.auditing import audit, busy_day, evidence_of  # noqa: F401 (a fixture)
from tests.support.pipeline import pipeline  # noqa: F401 (a fixture)


@pytest.fixture(scope="session")
def day():
    """Shared, so never driven further."""
    return busy_day(partitions=1)


@pytest.fixture
def evidence(day):
    return evidence_of(day)
