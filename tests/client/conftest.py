import io
import json
import sys
from typing import NamedTuple

import pytest

from tests.support.pipeline import pipeline  # noqa: F401 (a fixture)
from tests.support.running_desk import running_desk
from tidegate.cli.main import main


@pytest.fixture(scope="module")
def desk(bootstrap_servers, tmp_path_factory):
    with running_desk(bootstrap_servers, tmp_path_factory.mktemp("desk")) as running:
        yield running


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def tidegate(desk, monkeypatch, capsys):
    """Run the command line in this process, against the module's desk."""
    monkeypatch.setenv("TIDEGATE_CONFIG", str(desk.config))

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["tidegate", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run
