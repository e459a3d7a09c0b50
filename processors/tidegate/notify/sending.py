"""Handing a notice to Apprise. A URL holds its service's password, so no message quotes one."""

import logging
import threading
from concurrent.futures import Future
from pathlib import Path

import apprise

from tidegate.errors import InputError
from tidegate.notify.wording import Notice
from tidegate.settings.kafka import Secret

# These quote URLs, whole or in part, even in their warnings.
for _name in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
    logging.getLogger(_name).addHandler(logging.NullHandler())
    logging.getLogger(_name).propagate = False
    logging.getLogger(_name).disabled = True

_ASSET = apprise.AppriseAsset(app_id="Tidegate", app_desc="Tidegate", async_mode=False)


def place_of(url: Secret) -> str:
    """How messages and metrics name a URL."""
    return url.env or str(url.file)


def open_service(url: Secret, base_dir: Path) -> apprise.Apprise:
    """Raises `InputError` unless the secret is one URL that Apprise can use. Nothing is sent."""
    service = apprise.Apprise(asset=_ASSET)
    text = url.reveal(base_dir).strip()
    try:
        is_usable = service.add(text)
    except Exception:  # Each of Apprise's plugins parses for itself, and may quote the URL.
        is_usable = False
    if not is_usable or not len(service):
        raise InputError(
            f"notify: {place_of(url)} does not hold a URL that Apprise can use, such as "
            "slack://..., mailtos://... or jsons://... for a webhook."
        )
    # A retry for one of them would repeat the notice to the others.
    if len(service) > 1:
        raise InputError(f"notify: {place_of(url)} holds several URLs. Give each its own entry.")
    return service


def send(url: Secret, base_dir: Path, notice: Notice) -> Future[bool]:
    """Whether the service took the notice. Each has a thread, so a slow one delays no other."""
    taken: Future[bool] = Future()

    def deliver() -> None:
        try:
            # The secret is read each time, since its file may have been replaced.
            service = open_service(url, base_dir)
            result = service.notify(notice.body, notice.title, body_format="text")
            taken.set_result(bool(result))
        except Exception:
            taken.set_result(False)

    threading.Thread(target=deliver, name="notice", daemon=True).start()
    return taken
