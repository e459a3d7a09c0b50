"""What librdkafka does not recover from by itself."""

from contextlib import closing, suppress

import pytest

from tests.faults.fleet import wait_for
from tests.faults.proxy import JOIN_GROUP, LIST_OFFSETS
from tests.support.pipeline import Pipeline
from tidegate.kafka.cluster import Cluster, ClusterError
from tidegate.runtime.membership import Membership

pytestmark = [pytest.mark.broker, pytest.mark.timeout(480)]


def test_an_offset_that_the_broker_never_gave_is_an_error(rig, tmp_path):
    with Pipeline(rig.address, "unanswered.", tmp_path) as pipeline:
        cluster, place = Cluster(pipeline.settings), ("outbox", 0)
        assert cluster.offsets([place], end=True) == {place: 0}
        rig.proxy.cutting.add(LIST_OFFSETS)
        try:
            with pytest.raises(ClusterError, match=r"unanswered\.outbox"):
                cluster.offsets([place], end=True)
        finally:
            rig.proxy.cutting.clear()

        def answered():
            with suppress(ClusterError):  # The client has to connect again.
                return cluster.offsets([place], end=True) == {place: 0}

        pipeline.until(answered)


def test_offsets_are_still_found_after_the_leader_has_changed(rig, tmp_path):
    with Pipeline(rig.address, "moved.", tmp_path) as pipeline:
        cluster, place = Cluster(pipeline.settings), ("requests", 0)
        assert cluster.offsets([place], end=True) == {place: 0}
        rig.brokers[0].restart()
        pipeline.publish("requests", b"{}", partition=0)

        def answered():
            with suppress(ClusterError):  # The client has to connect again.
                return cluster.offsets([place], end=True) == {place: 1}

        pipeline.until(answered)


def test_a_worker_whose_request_to_join_is_never_answered_joins_again(rig, tmp_path):
    kafka = {"session_timeout": "1s"}
    with Pipeline(rig.address, "unjoined.", tmp_path, kafka=kafka) as pipeline:
        settings = pipeline.settings
        rig.proxy.losing.add(JOIN_GROUP)
        with closing(Membership(Cluster(settings), settings.kafka, "gateway")) as membership:
            membership.join()
            wait_for("an assignment", lambda: membership.poll(0.1, 0) or membership.assignment)
            assert membership.tasks(membership.assignment) == [0, 1]
        assert not rig.proxy.losing
