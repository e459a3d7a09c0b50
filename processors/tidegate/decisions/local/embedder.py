"""Embeddings for asyncio code: concurrent calls share batches, and nothing blocks the loop.

There is no waiting to fill a batch. Whatever arrives while one runs makes up the next.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tidegate.core.messages import clean
from tidegate.decisions.local.encoder import Encoder, Vectors, pool
from tidegate.decisions.local.text import WINDOW_CHARACTERS, windows

__all__ = ["Embedder"]

# About a quarter of a second's work for one core, which bounds how long a newcomer waits.
_BATCH_CHARACTERS = 4 * WINDOW_CHARACTERS
_REMEMBERED = 4096

_Job = tuple[list[str], asyncio.Future[Vectors]]


class Embedder:
    """Unit vectors and cosine relevance, on one event loop. The encoder loads on first use."""

    def __init__(self, encoder: Path | str | None = None, *, threads: int = 1) -> None:
        self._source, self._threads = Path(encoder) if encoder else None, threads
        self._encoder: Encoder | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="tidegate-encoder")
        self._waiting: deque[_Job] = deque()
        self._pump: asyncio.Task[None] | None = None
        self._remembered: OrderedDict[str, Vectors] = OrderedDict()

    async def start(self) -> Encoder:
        """Load the encoder, downloading it if need be."""
        if self._encoder is not None:
            return self._encoder
        return await asyncio.wrap_future(self._thread.submit(self._load))

    async def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text, of any length."""
        return (await self._layers(texts))[:, 0].copy()

    async def _layers(self, texts: Sequence[str]) -> Vectors:
        """Both of the encoder's vectors for each text, which only trained models need."""
        encoder = await self.start()
        cut = [windows(clean(text)) for text in texts]
        distinct = sorted({window for each in cut for window in each}, key=len)
        vector: dict[str, Vectors] = {}
        # One share at a time, so that a long text takes turns with others and stops if cancelled.
        for share in _shares(distinct):
            done: asyncio.Future[Vectors] = asyncio.get_running_loop().create_future()
            self._waiting.append((share, done))
            if self._pump is None or self._pump.done():
                self._pump = asyncio.create_task(self._run(encoder))
            vector.update(zip(share, await done, strict=True))
        return encoder.stack([pool(each, [vector[window] for window in each]) for each in cut])

    async def relevance(self, query: str, candidates: Sequence[str]) -> list[float]:
        """Each candidate's cosine to the query, in order. Candidates' vectors are remembered."""
        known = {each: self._remembered[each] for each in candidates if each in self._remembered}
        new = [each for each in dict.fromkeys(candidates) if each not in known]
        asked, *vectors = await self.embed([query, *new])
        known.update(zip(new, vectors, strict=True))
        for candidate, vector in known.items():
            self._remembered[candidate] = vector
            self._remembered.move_to_end(candidate)
        while len(self._remembered) > _REMEMBERED:
            self._remembered.popitem(last=False)
        return [float(asked @ known[each]) for each in candidates]

    async def aclose(self) -> None:
        """Finish what was asked, then release the thread."""
        while self._pump is not None and not self._pump.done():
            await asyncio.wait([self._pump])
        self._thread.shutdown(wait=False)

    def _load(self) -> Encoder:
        self._encoder = self._encoder or Encoder(self._source, self._threads)
        return self._encoder

    async def _run(self, encoder: Encoder) -> None:
        while jobs := self._next_batch():
            texts = [text for share, _ in jobs for text in share]
            try:
                work = self._thread.submit(encoder.embed_windows, texts)
                vectors = await asyncio.wrap_future(work)
            except Exception as error:
                for _, done in jobs:
                    if not done.done():
                        done.set_exception(error)
                continue
            for share, done in jobs:
                if not done.done():
                    done.set_result(vectors[: len(share)])
                vectors = vectors[len(share) :]

    def _next_batch(self) -> list[_Job]:
        jobs, size = [], 0
        while self._waiting and size < _BATCH_CHARACTERS:
            share, done = self._waiting.popleft()
            if not done.cancelled():
                jobs.append((share, done))
                size += sum(map(len, share))
        return jobs


def _shares(texts: Sequence[str]) -> Iterator[list[str]]:
    share: list[str] = []
    size = 0
    for text in texts:
        if share and size + len(text) > WINDOW_CHARACTERS:
            yield share
            share, size = [], 0
        share.append(text)
        size += len(text)
    if share:
        yield share
