"""Each program in examples/, run as its README says, against real workers."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.pipeline import operation, refund
from tests.support.running_desk import refunds, running_desk
from tidegate._support.processes import Child

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
# With this entry in sys.modules, any import of Tidegate fails.
WITHOUT_TIDEGATE = (
    "import runpy, sys; sys.modules['tidegate'] = None; "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)


@pytest.fixture(scope="module")
def desk(bootstrap_servers, tmp_path_factory):
    with running_desk(bootstrap_servers, tmp_path_factory.mktemp("desk")) as running:
        running.env["TIDEGATE_CONFIG"] = str(running.config)
        yield running


def run(desk, *command):
    ran = subprocess.run(command, env=desk.env, capture_output=True, text=True, timeout=220)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout.splitlines()


def test_a_program_without_tidegate_sends_approves_and_reads(desk):
    settings = desk.settings
    where = ["--bootstrap-servers", settings.bootstrap_servers, "--prefix", settings.topic_prefix]
    lines = run(desk, sys.executable, "-c", WITHOUT_TIDEGATE, EXAMPLES / "plain_kafka.py", *where)
    assert [line for line in lines if "cents:" in line] == [
        "2500 cents: completed",
        "25000 cents: pending_approval",
        "25000 cents: completed",
    ]
    assert refunds(desk, "1842") == [2_500, 25_000]


def test_the_email_service_queues_each_email_once(desk, tmp_path):
    database = tmp_path / "mail.sqlite"
    service = [sys.executable, EXAMPLES / "email_service.py", "--once", "--database", database]
    news = []
    for body in ("First", "Second"):
        desk.send(operation(body, "send_email", order_id="1842", body=body))
        desk.final(body)
        news.append(sorted(line.split(": ")[1] for line in run(desk, *service)))
    assert news == [["queued"], ["queued", "seen before"]]
    with closing(sqlite3.connect(database)) as mail:
        assert mail.execute("SELECT body FROM mail_queue").fetchall() == [("First",), ("Second",)]


def test_the_bot_approves_routine_refunds_old_and_new_and_no_others(desk, tmp_path):
    by_model = refund("by-model", 12_000, "1845")
    by_model["operation"]["proposed_by"] = "model"
    desk.send(refund("old", 11_000, "1845"), refund("large", 40_000, "1845"), by_model)
    for request_id in ("old", "large", "by-model"):
        desk.pending(request_id)
    command = [sys.executable, str(EXAMPLES / "approval_bot.py")]
    bot = Child("bot", command, log=tmp_path / "bot.log", env=desk.env)
    try:
        desk.until_ready(bot)
        desk.send(refund("new", 13_000, "1845"))
        assert [desk.final(name).status for name in ("old", "new")] == ["completed"] * 2
    finally:
        bot.stop(30)
    assert refunds(desk, "1845") == [11_000, 13_000]
    assert len(desk.settled("command-results", principal_id="approval-bot")) == 2


@pytest.mark.skipif(
    not (shutil.which("mvn") and shutil.which("javac")),
    reason="The Java example needs Maven and a JDK.",
)
def test_java_publishes_avro_and_reads_its_result(desk, tmp_path):
    project = shutil.copytree(EXAMPLES / "java", tmp_path / "examples" / "java")
    shutil.copytree(ROOT / "schemas", tmp_path / "schemas")
    where = f"-Dexec.args={desk.settings.bootstrap_servers} {desk.settings.topic_prefix}"
    output = "\n".join(run(desk, "mvn", "-q", "-B", "-f", project, "compile", "exec:java", where))
    assert ": completed" in output
    assert "espresso machine" in output
    desk.settled("requests")
    (sent,) = (s for s in desk.records("requests") if s.event.request_id.startswith("java-"))
    assert sent.value.startswith(b"\xc3\x01")
