"""Each way of logging in, on each of the three Kafka clients."""

import asyncio
import base64
import time

import jwt
import pytest

from tests.support.secured import ROOT, Authority
from tests.support.services import JsonService
from tidegate.client import AsyncClient
from tidegate.errors import TidegateError
from tidegate.kafka.cluster import Cluster
from tidegate.kafka.topics import apply
from tidegate.models import build_decision_worker
from tidegate.runtime.faust import host
from tidegate.settings import Settings

pytestmark = pytest.mark.broker


class TokenEndpoint(JsonService):
    def answer(self, path, body, headers):
        if headers["Authorization"] != "Basic " + base64.b64encode(b"root:root-secret").decode():
            return 401, {}
        now = int(time.time())
        token = jwt.encode({"sub": ROOT, "iat": now - 5, "exp": now + 600}, None, "none")
        return 200, {"access_token": token, "expires_in": 600}


def settings_for(address, kafka):
    return Settings(
        bootstrap_servers=address,
        topic_prefix="logins.",
        kafka=kafka | {"partitions": 1},
        decision={"providers": [{"kind": "none"}]},
    )


@pytest.fixture(params=["mutual TLS", "PLAIN", "SCRAM-SHA-256", "OAUTHBEARER"])
def settings(request, secured):
    address, kafka = secured.sasl_address, secured.login(ROOT, request.param)
    with TokenEndpoint() as endpoint:
        if request.param == "mutual TLS":
            certificate_file, key_file = secured.authority.issue(ROOT)
            tls = kafka["tls"] | {"certificate_file": certificate_file, "key_file": key_file}
            address, kafka = secured.mutual_address, {"tls": tls}
        elif request.param == "OAUTHBEARER":
            kafka["sasl"]["token_url"] = endpoint.url
        yield settings_for(address, kafka)


async def test_librdkafka_aiokafka_and_faust_all_get_in(settings, request):
    await asyncio.to_thread(apply, settings)

    async with AsyncClient(settings) as client:
        await client.submit({"request_id": request.node.name})
        async with client.follow("requests", until_end=True) as feed:
            assert request.node.name in [record.event.request_id async for record in feed]

    joined = asyncio.Event()
    async with asyncio.timeout(120):
        await host(settings, build_decision_worker(settings), ready=joined.set, stop=joined)
    assert joined.is_set()


def test_a_wrong_password_is_named_and_not_repeated(secured):
    kafka = secured.login("nobody")
    with pytest.raises(TidegateError, match="refused the credentials") as caught:
        Cluster(settings_for(secured.sasl_address, kafka)).describe(["requests"])
    assert "nobody-secret" not in str(caught.value)


async def test_a_broker_that_another_authority_vouches_for_is_not_trusted(secured, tmp_path):
    kafka = secured.login(ROOT) | {"tls": {"ca_file": Authority(tmp_path).ca_file}}
    async with AsyncClient(settings_for(secured.sasl_address, kafka)) as client:
        with pytest.raises(TidegateError, match="did not answer, or refused"):
            await client.submit({"request_id": "r"})
