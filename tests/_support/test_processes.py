import signal
import socket
import sys
import time

import psutil
import pytest

from tidegate._support.processes import Child, free_port, require_free_port
from tidegate.errors import InputError, TidegateError

STUBBORN = "trap '' TERM INT; sleep 600 & echo ready; wait"
PARENT = f"""
import signal, time
from tidegate._support.processes import Child
# A suite that a shell started in the background inherits SIGINT as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
child = Child("stubborn", ["sh", "-c", {STUBBORN!r}])
time.sleep(600)
"""


def family_of(child):
    child.wait_until(lambda: "ready" in child.output(), 60)
    return psutil.Process(child.pid).children(recursive=True)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_all_end(processes):
    give_up = time.monotonic() + 30
    while not all(map(has_ended, processes)):
        assert time.monotonic() < give_up
        time.sleep(0.02)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_no_descendant_outlives_the_parent(tmp_path, ending):
    with Child("parent", [sys.executable, "-c", PARENT], log=tmp_path / "log") as parent:
        family = family_of(parent)
        assert len(family) == 3  # The keeper, the child and the grandchild.
        parent.send_signal(ending)
        assert_all_end(family)


def test_stop_kills_a_child_that_ignores_sigterm_and_what_it_started(tmp_path):
    child = Child("stubborn", ["sh", "-c", STUBBORN], log=tmp_path / "log")
    [grandchild] = family_of(child)
    assert child.stop(grace=0.1) == -signal.SIGKILL
    assert_all_end([grandchild])


def test_stop_lets_even_a_suspended_child_finish_its_work(tmp_path):
    script = "trap 'exit 7' TERM; sleep 600 & echo ready; wait"
    child = Child("polite", ["sh", "-c", script], log=tmp_path / "log")
    family_of(child)
    child.send_signal(signal.SIGSTOP)
    assert child.stop() == 7
    assert child.stop() == 7


def test_a_child_that_ends_early_is_quoted_without_earlier_runs(tmp_path):
    (tmp_path / "log").write_text("ready\n")
    child = Child("The job", ["sh", "-c", "echo no disk; exit 3"], log=tmp_path / "log")
    with pytest.raises(TidegateError, match=r"The job ended with status 3\. .*\nno disk$"):
        child.wait_until(lambda: "ready" in child.output(), 60)


def test_a_child_that_is_never_ready_is_killed():
    child = Child("The job", ["sleep", "600"])
    with pytest.raises(TidegateError, match=r"not ready after 0\.1 s"):
        child.wait_until(lambda: False, 0.1)
    assert child.returncode == -signal.SIGKILL


def test_a_port_in_use_is_named():
    port = free_port()
    with socket.create_server(("127.0.0.1", port)), pytest.raises(InputError, match=str(port)):
        require_free_port(port)
