import pytest

from tests.support.decision_server import decision_server


@pytest.fixture
async def server():
    async with decision_server() as running:
        yield running
