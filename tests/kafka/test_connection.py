import base64
import os
import re
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tidegate.errors import InputError, TidegateError
from tidegate.kafka.connection import Connection
from tidegate.settings import EXAMPLE_DESK, load_settings


def connection(stage=None, **kafka):
    return Connection(load_settings(EXAMPLE_DESK, kafka=kafka), stage)


def scram(username, **password):
    return {"mechanism": "SCRAM-SHA-512", "username": username, "password": password}


def test_a_stage_has_its_own_user_on_every_client_and_needs_no_other_secret(tmp_path):
    file = tmp_path / "password.txt"
    file.write_bytes(b"\xef\xbb\xbfs3cret \r\n")
    stages = {"gateway": {"sasl": scram("gate", file=file)}}
    kafka = {"tls": {}, "sasl": scram("shared", env="TEST_UNSET"), "stages": stages}
    rd, aio = connection("gateway", **kafka).confluent(), connection("gateway", **kafka).aiokafka()
    assert rd["security.protocol"] == aio["security_protocol"] == "SASL_SSL"
    assert rd["sasl.username"] == aio["sasl_plain_username"] == "gate"
    assert rd["sasl.password"] == aio["sasl_plain_password"] == "s3cret "
    assert aio["ssl_context"].check_hostname
    with pytest.raises(InputError, match="TEST_UNSET, which is not set"):
        connection("router", **kafka).confluent()


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        ({"sasl": {"mechanism": "PLAIN", "username": "u", "password": "hunter2"}}, "never itself"),
        ({"sasl": {"mechanism": "PLAIN", "username": "u"}}, "needs username and password"),
        ({"sasl": {"mechanism": "OAUTHBEARER"}}, "either token or token_url"),
        ({"tls": {"key_file": "key.pem"}}, "both certificate_file and key_file"),
        ({"tls": {"ca_file": "absent.pem"}}, "not a readable file"),
        ({"tls": {"ca_file": "tidegate.yaml"}}, "not PEM"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_echoed(kafka, cause):
    with pytest.raises(InputError, match=cause) as raised:
        connection(**kafka).confluent()
    assert "hunter2" not in str(raised.value)


async def test_one_oauth_grant_serves_both_libraries(monkeypatch):
    grants = []

    class Issuer(BaseHTTPRequestHandler):
        def do_POST(self):
            grants.append(self.rfile.read(int(self.headers["Content-Length"])))
            known = (
                self.headers["Authorization"] == f"Basic {base64.b64encode(b'id:a%26b').decode()}"
            )
            self.send_response(200 if known else 401)
            self.end_headers()
            self.wfile.write(b'{"access_token": "t-1", "expires_in": 3600}')

    monkeypatch.setenv("TEST_SECRET", "a&b")
    with HTTPServer(("127.0.0.1", 0), Issuer) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        sasl = {"mechanism": "OAUTHBEARER", "username": "id", "password": {"env": "TEST_SECRET"}}
        sasl |= {"token_url": f"http://127.0.0.1:{server.server_port}/token", "scope": "kafka"}
        both = connection(sasl=sasl)
        assert both.confluent()["oauth_cb"]("")[0] == "t-1"
        assert await both.aiokafka()["sasl_oauth_token_provider"].token() == "t-1"
        assert grants == [b"grant_type=client_credentials&scope=kafka"]
        with pytest.raises(TidegateError, match="answered 401"):
            connection(sasl=sasl | {"username": "other"}).confluent()
        server.shutdown()


@pytest.fixture
def msk(monkeypatch, tmp_path):
    """Settings for MSK, in a process that can find no credentials but those that a test sets."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "HOME"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    return connection(sasl={"mechanism": "OAUTHBEARER", "aws_region": "eu-west-1"})


async def test_msk_gets_a_token_that_aws_s_signer_made_and_only_over_tls(msk, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "MADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    token, expires, *_ = msk.confluent()["oauth_cb"]("")
    url = urlsplit(base64.urlsafe_b64decode(token + "==").decode())
    query = dict(parse_qsl(url.query))
    assert (url.hostname, query["Action"]) == (
        "kafka.eu-west-1.amazonaws.com",
        "kafka-cluster:Connect",
    )
    assert re.fullmatch(
        r"MADEUP/\d{8}/eu-west-1/kafka-cluster/aws4_request", query["X-Amz-Credential"]
    )
    assert 800 < expires - time.time() <= 900
    assert await msk.aiokafka()["sasl_oauth_token_provider"].token() == token
    assert msk.confluent()["security.protocol"] == msk.aiokafka()["security_protocol"] == "SASL_SSL"


def test_msk_without_credentials_or_without_its_extra_says_so(msk, monkeypatch):
    with pytest.raises(TidegateError, match="Found no AWS credentials"):
        msk.confluent()
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(InputError, match="needs the 'msk' extra"):
        msk.confluent()
