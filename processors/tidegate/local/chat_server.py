"""A small chat model behind an OpenAI-compatible endpoint on loopback, for the demo and tests."""

import os
import signal
import sys
from http.client import HTTPConnection
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from tidegate._support.processes import LOOPBACK, Child, free_port, require_free_port
from tidegate.errors import MissingExtraError, TidegateError
from tidegate.local.cache import cache_entry, progress_bar

__all__ = ["DEFAULT_MODEL", "SMALL_MODEL", "ChatServer", "model_file"]

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_REVISIONS = {
    DEFAULT_MODEL: "a10cc1512eabd3dde888204e902eca88bddb4951",
    SMALL_MODEL: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}
_CONTEXT_TOKENS = 4096
_START_SECONDS = 120


class ChatServer:
    """SmolLM2 on llama.cpp's server, in a child process. It takes any API key.

    It answers one request at a time; others wait. Offered `tools`, the model still writes prose
    unless the history shows it one whole exchange: a user turn, an assistant turn with
    `tool_calls`, the `tool` turn with the result, and the assistant's reply. With that, the 360M
    model makes simple calls. `tool_choice` does not make it call.
    """

    def __init__(
        self, repository: str = DEFAULT_MODEL, port: int | None = None, *, threads: int = 0
    ) -> None:
        self.repository = repository
        self.model = repository.rpartition("/")[2]
        self.port = port or free_port()
        self.base_url = f"http://{LOOPBACK}:{self.port}/v1"
        # llama.cpp's threads wait for each other at every layer, so one that has to share its
        # core with the broker or a stage holds up the rest.
        self._threads = threads or max(1, min(4, (os.cpu_count() or 1) // 2))
        self._running: tuple[Child, TemporaryDirectory[str]] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Return once the model answers. The first start downloads and converts it."""
        if not (find_spec("xllamacpp") and find_spec("gguf")):
            raise MissingExtraError("The local chat model")
        weights = model_file(self.repository)
        require_free_port(self.port)
        arguments = (weights, self.model, self.port, self._threads)
        # -P: the user's working folder must not shadow a library.
        command = [sys.executable, "-P", "-m", __name__, *map(str, arguments)]
        logs = TemporaryDirectory(prefix="tidegate-chat-")
        self._running = Child("The chat server", command, log=Path(logs.name, "chat.log")), logs
        try:
            self._running[0].wait_until(self._is_healthy, _START_SECONDS)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._running:
            (child, logs), self._running = self._running, None
            child.kill()  # It keeps nothing that a clean stop would save.
            logs.cleanup()

    def _is_healthy(self) -> bool:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=5)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


def model_file(repository: str) -> Path:
    """The model as GGUF, from the cache. The network is used only if it is not there."""
    name = f"{repository.replace('/', '--')}-{_REVISIONS.get(repository, 'main')[:7]}"
    with cache_entry("chat") as folder:
        target = folder / f"{name}-q8_0-v1.gguf"
        if not target.exists():
            _make(repository, target)
    return target


def _make(repository: str, target: Path) -> None:
    from huggingface_hub import hf_hub_download

    from tidegate.local.gguf_file import CHECKPOINT_FILES, convert

    revision = _REVISIONS.get(repository)
    try:
        *_, weights = (
            Path(hf_hub_download(repository, name, revision=revision)) for name in CHECKPOINT_FILES
        )
    except Exception as error:  # The hub lets its HTTP and storage libraries' errors through.
        raise TidegateError(
            f"Could not download {repository} from huggingface.co ({type(error).__name__}). "
            "Check the network and the free disk space, or set HF_ENDPOINT to a mirror."
        ) from error
    partial = target.with_suffix(".partial")
    with progress_bar() as progress:
        size = weights.stat().st_size
        task = progress.add_task(f"Converting {repository}", total=size)
        convert(weights.parent, partial, lambda count: progress.advance(task, count))
        progress.update(task, completed=size)
    partial.replace(target)


def _serve(weights: str, model: str, port: str, threads: str) -> None:
    import xllamacpp

    options = xllamacpp.CommonParams()
    options.model.path = weights
    options.model_alias = {model}
    options.chat_template = files("tidegate.local").joinpath("chat_template.jinja").read_text()
    options.hostnames = [LOOPBACK]
    options.port = int(port)
    options.n_ctx = _CONTEXT_TOKENS
    options.n_parallel = 1
    options.cpuparams.n_threads = options.cpuparams_batch.n_threads = int(threads)
    options.cache_ram_mib = 256
    options.offline = True
    options.ui = options.endpoint_slots = options.warmup = False
    # Otherwise any web page open in a browser on this machine could read its answers.
    options.cors_origins = f"http://{LOOPBACK}:{port}"
    _server = xllamacpp.Server(options)  # It serves from threads of its own, until it is freed.
    signal.pause()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
