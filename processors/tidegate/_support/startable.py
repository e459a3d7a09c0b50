"""`async with` for anything that has `start` and `aclose`."""

from abc import ABC, abstractmethod
from typing import Self


class Startable(ABC):
    @abstractmethod
    async def start(self) -> None: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            # Part of it may have started, and `__aexit__` will not be called.
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
