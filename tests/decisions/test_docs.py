import re
import subprocess
import sys
from pathlib import Path

import yaml

from tidegate.decisions import DeciderSettings

PAGE = (Path(__file__).parents[2] / "docs/reference/decisions.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_the_examples_print_what_their_comments_say():
    program = "\n".join(blocks("python"))
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program) != []


def test_the_settings_are_valid():
    settings = [DeciderSettings.model_validate(yaml.safe_load(each)) for each in blocks("yaml")]
    assert [len(each.providers) for each in settings] == [3, 1]
