import sys
from importlib.metadata import version

from tidegate.cli.main import main


def test_the_version_is_printed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tidegate", "--version"])
    main()
    assert capsys.readouterr().out == f"tidegate {version('tidegate')}\n"
