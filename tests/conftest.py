"""Fixtures for the whole suite. docs/contributing/tests.md says how to choose the cluster."""

import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.broker import container_broker, quick_broker

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# These say where downloads and the test cluster are. Any other would change what is tested.
KEPT_VARIABLES = ("TIDEGATE_TEST_", "TIDEGATE_CACHE_DIR", "TIDEGATE_MAVEN_REPOSITORY")
MARKER_OF_FIXTURE = {"bootstrap_servers": "broker", "chat_server": "model"}


def pytest_configure():
    for name in list(os.environ):
        if name.startswith(("TIDEGATE_", "OTEL_")) and not name.startswith(KEPT_VARIABLES):
            del os.environ[name]


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture, marker in MARKER_OF_FIXTURE.items():
            if fixture in getattr(item, "fixturenames", ()):
                item.add_marker(marker)


@pytest.fixture(scope="session")
def bootstrap_servers(tmp_path_factory):
    """The address of a real Apache Kafka that tests share. Keep to your own `topic_prefix`."""
    choice = os.environ.get("TIDEGATE_TEST_KAFKA") or "local"
    if choice == "local":
        with quick_broker(tmp_path_factory.mktemp("broker")) as broker:
            yield broker.bootstrap_servers
    elif choice == "testcontainers":
        with container_broker() as address:
            yield address
    elif ":" in choice:
        yield choice
    else:
        pytest.exit(
            f"TIDEGATE_TEST_KAFKA is {choice!r}: use local, testcontainers or HOST:PORT.", 2
        )


@pytest.fixture(scope="session", autouse=True)
def _patient_endpoints():
    """The tests' issuers and registries are threads of this process, which may stall."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tidegate.identity.endpoint._TIMEOUT_SECONDS", 60)
        yield


@pytest.fixture
def topic_prefix():
    return f"test-{uuid.uuid4().hex[:12]}."


@pytest.fixture(scope="session")
def chat_server():
    """SmolLM2-135M behind an OpenAI-compatible endpoint: `.base_url` and `.model`."""
    from tidegate.local.chat_server import SMALL_MODEL, ChatServer

    with ChatServer(SMALL_MODEL) as server:
        yield server


@pytest.fixture
def shop(tmp_path):
    """A new example shop: `.url`, `.ledger()`, and `.fail(...)` to make it misbehave."""
    from tests.support.shop import FaultyShop

    with FaultyShop(tmp_path / "shop") as running:
        yield running


@pytest.fixture(scope="session")
def keycloak(tmp_path_factory):
    """Real Keycloak, for `heavy` tests: `.issuer`, `.settings()` and `.token(user)`."""
    from tests.support.keycloak import running_keycloak

    with running_keycloak(tmp_path_factory.mktemp("keycloak")) as running:
        yield running
