import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tidegate.errors import TidegateError
from tidegate.local.jars import KAFKA_VERSION, Jar, fetch_jars, pinned_jars

CONTENT = b"the bytes of a jar" * 1000
JAR = Jar("org.example", "part", "1.0", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The jar's file in a Maven repository on loopback, with an empty cache."""
    path = tmp_path / "repository/org/example/part/1.0/part-1.0.jar"
    path.parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "repository")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("TIDEGATE_MAVEN_REPOSITORY", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("TIDEGATE_CACHE_DIR", str(tmp_path / "cache"))
        yield path
        server.shutdown()


def test_a_jar_is_fetched_once_with_progress(published, capsys):
    [cached] = fetch_jars([JAR])
    assert cached.read_bytes() == CONTENT
    assert "18.0/18.0 kB" in capsys.readouterr().err
    published.unlink()
    assert fetch_jars([JAR]) == [cached]


def test_a_damaged_cache_is_mended(published):
    [cached] = fetch_jars([JAR])
    cached.write_bytes(CONTENT[:100])
    assert fetch_jars([JAR])[0].read_bytes() == CONTENT


def test_a_jar_with_another_checksum_is_not_kept(published, tmp_path):
    published.write_bytes(CONTENT[:-1])
    with pytest.raises(TidegateError, match=r"part-1\.0\.jar does not have its pinned SHA-256"):
        fetch_jars([JAR])
    assert list((tmp_path / "cache").rglob("*.jar")) == []
    published.write_bytes(CONTENT)
    assert fetch_jars([JAR])[0].read_bytes() == CONTENT


def test_a_missing_jar_is_named(published):
    published.unlink()
    with pytest.raises(TidegateError, match=r"Could not fetch org\.example:part:1\.0"):
        fetch_jars([JAR])


def test_every_kafka_jar_is_of_one_release():
    versions = {jar.version for jar in pinned_jars() if jar.group == "org.apache.kafka"}
    assert versions == {KAFKA_VERSION}
