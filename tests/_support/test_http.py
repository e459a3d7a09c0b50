import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tidegate._support.http import UnreachableError, fetch

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            running.paths.append(self.path)
            self.send_response(307 if self.path == "/moved" else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"x" * (1_100_000 if self.path == "/large" else 2))

    for name in ("http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.paths, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def get(url, **headers):
    return fetch(url, None, headers, tls=TLS, timeout=30)


def test_a_redirect_is_not_followed(server):
    assert get(f"{server.url}/moved", Authorization="Bearer hunter2").status == 307
    assert server.paths == ["/moved"]


def test_a_reply_is_cut_off_at_a_mebibyte(server):
    assert len(get(f"{server.url}/large").content) == 1_048_576


def test_a_credential_that_cannot_be_sent_is_not_quoted(server):
    with pytest.raises(UnreachableError, match="HTTP cannot carry") as raised:
        get(server.url, Authorization="Bearer hunter2\nmore")
    assert "hunter2" not in str(raised.value)


def test_the_schemes_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", server.url.replace("http", "socks5"))
    monkeypatch.setenv("http_proxy", server.url.removeprefix("http://"))
    assert get(f"{server.url}/keys") == (200, b"xx")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    get(f"{server.url}/keys")
    assert server.paths == [f"{server.url}/keys", "/keys"]


def test_the_client_is_not_loaded_before_a_call():
    code = "import sys, tidegate.identity, tidegate.kafka.oauth; sys.exit('httpx2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
