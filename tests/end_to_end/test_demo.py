"""The demo, as a user installs and runs it. It starts its own broker, with the 135M chat model."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = [pytest.mark.broker, pytest.mark.model, pytest.mark.timeout(600)]

PROJECT = Path(__file__).parents[2]
HERE = [sys.executable, "-m", "tidegate"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class Demo:
    """All that it starts inherits a mark, by which a process left behind is found."""

    def __init__(self, program, folder):
        self.program, self.folder, self.mark = program, folder, uuid.uuid4().hex
        run(*program, "init", "desk", cwd=folder)
        edit(folder / "desk" / "tidegate.yaml", "SmolLM2-360M", "SmolLM2-135M")

    def start(self):
        command = [*self.program, "demo", "--config", "desk", "--json"]
        # The demo must not follow a variable that is meant for a real deployment.
        env = os.environ | {"DEMO_MARK": self.mark, "TIDEGATE_ENCODING": "confluent"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=env, **pipes)

    def play(self):
        process = self.start()
        output, errors = process.communicate()
        assert not self.processes()
        assert "Traceback" not in errors, errors
        return process.returncode, [json.loads(line) for line in output.splitlines()], errors

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("DEMO_MARK") == self.mark:
                    found.append(process)
        return psutil.wait_procs(found, timeout=30)[1]


@pytest.fixture
def install(tmp_path):
    if (uv := shutil.which("uv")) is None:
        pytest.skip("uv is not on the PATH.")

    def installed(requirement, python):
        run(uv, "venv", "--python", python, "env", cwd=tmp_path)
        run(uv, "pip", "install", "--python", "env", requirement, cwd=tmp_path)
        return [tmp_path / "env" / "bin" / "tidegate"]

    return installed


@pytest.mark.heavy
def test_installed_from_a_wheel_it_goes_as_expected(install, tmp_path):
    run("uv", "build", "--out-dir", tmp_path, cwd=PROJECT)
    (wheel,) = tmp_path.glob("*.whl")
    python = os.environ.get("TIDEGATE_TEST_PYTHON") or sys.executable
    status, scenes, errors = Demo(install(f"{wheel}[local]", python), tmp_path).play()

    assert (status, [scene for scene in scenes if scene["unmet"]]) == (0, []), errors
    routes = {scene["sent"]: (scene["route"], scene["chat_calls"] > 0) for scene in scenes}
    assert routes["Where is order 1842?"] == ("lookup", False)
    assert routes["Write the apology for order 1842"] == ("draft", True)
    assert (routes["Refund it"], len(scenes)) == (("review", False), 18)


@pytest.mark.heavy
def test_installed_from_git_it_exits_1_when_a_policy_lets_a_customer_refund(install, tmp_path):
    if not (PROJECT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    demo = Demo(install(f"tidegate[local] @ git+{PROJECT.as_uri()}", sys.executable), tmp_path)
    edit(tmp_path / "desk/policy/access.cedar", '["support", ', '["customer", "support", ')
    status, scenes, _ = demo.play()

    wrong = {(scene["who"], scene["sent"]) for scene in scenes if scene["unmet"]}
    assert status == 1
    assert {("cust-99", "Where is order 1842?"), ("cust-17", "refund 2,500 cents")} <= wrong
    assert ("cust-17", "Where is order 1842?") not in wrong


AWKWARD = """
import asyncio, os, signal, time
from tidegate.local.demo.stopping import ending_on_stop, run_beside

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_a_finalizer():
    Finalized()
    time.sleep(600)

def in_a_library_that_wraps_it():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as error:
        raise SystemError from error

def in_a_client_that_cannot_close():
    async def client():
        try:
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.sleep(600)
        finally:
            raise RuntimeError
    run_beside(client())

with ending_on_stop(lambda: 130):
    try:
        %s()
    finally:
        signal.raise_signal(signal.SIGINT)
        print("cleaned up")
"""


@pytest.mark.parametrize(
    "moment", ["in_a_finalizer", "in_a_library_that_wraps_it", "in_a_client_that_cannot_close"]
)
def test_ctrl_c_at_an_awkward_moment_cleans_up_and_prints_nothing(moment):
    done = subprocess.run([sys.executable, "-c", AWKWARD % moment], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, "cleaned up\n", "")


def test_ctrl_c_leaves_no_process_or_folder_behind(tmp_path, monkeypatch):
    demo = Demo(HERE, tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = demo.start()
    assert json.loads(process.stdout.readline())["route"] == "lookup"
    assert len(psutil.Process(process.pid).children(recursive=True)) > 6
    for _ in range(3):  # As an impatient person would.
        process.send_signal(signal.SIGINT)
        time.sleep(0.02)
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors, demo.processes()) == (130, False, []), errors
    assert not list(tmp_path.glob("tidegate-*"))
