import pytest

from tests.support.secured import SecuredKafka
from tidegate.kafka.acls import roles
from tidegate.kafka.topics import Topics
from tidegate.settings import EXAMPLE_DESK, load_settings


@pytest.fixture(scope="session")
def secured(tmp_path_factory):
    """One broker for this folder, with a user `tidegate-ROLE` for each role."""
    users = [f"tidegate-{role}" for role in roles(Topics(load_settings(EXAMPLE_DESK)))]
    with SecuredKafka(tmp_path_factory.mktemp("secured"), users) as kafka:
        yield kafka
