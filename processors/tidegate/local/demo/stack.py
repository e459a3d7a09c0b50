"""Apache Kafka, the shop and every stage, in a folder that is thrown away afterwards."""

import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tidegate._support.processes import LOOPBACK, Child, free_port
from tidegate.kafka import topics
from tidegate.local.broker import Broker
from tidegate.local.chat_server import model_file
from tidegate.settings import Settings, load_settings

# These say where downloads are. Any other could point the demo's refunds at a real system.
_KEPT_VARIABLES = ("TIDEGATE_CACHE_DIR", "TIDEGATE_MAVEN_REPOSITORY")
# The first start downloads the decision model, and trains it.
_START_SECONDS = 1800


class Stack(NamedTuple):
    settings: Settings
    shop_url: str
    children: list[Child]

    def check(self) -> None:
        for child in self.children:
            if child.returncode is not None:
                raise child.failure()


@contextmanager
def running(config: Path, port: int | None, say: Callable[[str], None]) -> Iterator[Stack]:
    """It replaces this process's `TIDEGATE_*` variables, which the children inherit."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-demo-")))
        broker, shop_port = Broker(folder / "broker", port), free_port()
        shop_url = f"http://{LOOPBACK}:{shop_port}"
        for name in list(os.environ):
            if name.startswith("TIDEGATE_") and name not in _KEPT_VARIABLES:
                del os.environ[name]
        os.environ["TIDEGATE_CONFIG"] = str(config.absolute())
        os.environ["TIDEGATE_BOOTSTRAP_SERVERS"] = broker.bootstrap_servers
        os.environ["TIDEGATE_STATE_DIR"] = str(folder / "state")
        os.environ["TIDEGATE_SHOP_URL"] = shop_url
        settings = load_settings()

        def start(name: str, *arguments: str) -> Child:
            command = [sys.executable, "-P", "-m", "tidegate", name, *arguments]
            # A child that is killed cannot remove its own temporary files.
            env = os.environ | {"TMPDIR": str(folder)}
            child = Child(f"tidegate {name}", command, log=folder / f"{name}.log", env=env)
            # Their state goes with the folder, so there is nothing to drain. On a second signal
            # `run` kills its stages and waits for them, so none writes while the folder is removed.
            stack.callback(child.stop)
            stack.callback(child.send_signal, signal.SIGINT)
            return child

        if repository := settings.draft.embedded:
            # Here, and not in the draft stage, so that a download shows its progress.
            model_file(repository)
        shop = start("shop", "--port", str(shop_port), "--dir", str(folder / "shop"))
        say("Starting Apache Kafka")
        stack.callback(broker.kill)
        broker.start()
        topics.apply(settings)
        say("Starting the stages and loading the models")
        children = [shop, start("run"), broker.process]
        for child in children[:2]:
            _wait_until_ready(child)
        yield Stack(settings, shop_url, children)


def _wait_until_ready(child: Child) -> None:
    child.wait_until(lambda: "ready" in child.output().splitlines(), _START_SECONDS)
