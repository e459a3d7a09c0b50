"""What `tidegate check` says of `notify`. It sends nothing."""

from collections.abc import Iterator
from typing import Literal

from tidegate.errors import InputError
from tidegate.notify.sending import open_service, place_of
from tidegate.notify.wording import console_address
from tidegate.settings import Settings


def findings(
    settings: Settings, *, offline: bool
) -> Iterator[tuple[Literal["ok", "warning", "failed"], str]]:
    for entry in settings.notify:
        try:
            entry.url.reveal(settings.base_dir)
        except InputError as error:
            # An offline check often runs where the secrets are not.
            yield "warning" if offline else "failed", str(error)
            continue
        try:
            open_service(entry.url, settings.base_dir)
        except InputError as error:
            yield "failed", str(error)
        else:
            yield "ok", f"Apprise can use the URL in {place_of(entry.url)}."
    if settings.notify and not settings.console.origins:
        address = console_address(settings.console)
        yield "warning", f"Notices link to {address}. Put the console's address in console.origins."
