import pytest

from tests.support.pipeline import pipeline  # noqa: F401
from tests.support.toy_stage import Bench


@pytest.fixture
def bench(bootstrap_servers, topic_prefix, tmp_path):
    with Bench(bootstrap_servers, topic_prefix, tmp_path, kafka={"partitions": 1}) as running:
        yield running
    running.delete_topics()


@pytest.fixture
def wide_bench(bootstrap_servers, topic_prefix, tmp_path):
    with Bench(bootstrap_servers, topic_prefix, tmp_path) as running:
        yield running
    running.delete_topics()
