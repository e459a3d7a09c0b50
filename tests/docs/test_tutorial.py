"""Follows docs/tutorial.md as a reader would, with the page's own files and commands.

A `console` block holds commands and their output, and an `sh` block starts a server. Any other
block goes into the file that the sentence before it names.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tidegate._support.processes import Child, free_port

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)^(?=```$)", re.DOTALL | re.MULTILINE)
REFUSED = re.compile(r": (denied|not accepted)$", re.MULTILINE)
STARTED = re.compile(r"^ready$|Uvicorn running", re.MULTILINE)


def pattern_of(shown):
    """`…` stands for any text within a line, or for any lines if it is alone."""
    lines = (
        r"(?:.*\n)*" if line == "…" else re.escape(line).replace("…", ".*") + r"\n"
        for line in shown.splitlines()
    )
    return "".join(lines).replace("APPROVAL_ID", r"(?P<approval_id>\S+)")


class Reader:
    def __init__(self, folder, terminals):
        self.folder = self.logs = folder
        self.terminals = terminals
        self.servers = {}
        # What is typed in place of the page's words. The page's own ports may be taken here.
        self.instead = {"8000": str(free_port()), "9092": str(free_port())}
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "API_URL": f"http://127.0.0.1:{self.instead['8000']}",
            "TIDEGATE_BOOTSTRAP_SERVERS": f"127.0.0.1:{self.instead['9092']}",
            "TIDEGATE_STATE_DIR": str(folder / "state"),
        }

    def words(self, command):
        assert command.startswith("uv run ")  # The tests already run in uv's environment.
        return [self.instead.get(word, word) for word in shlex.split(command)[2:]]

    def write(self, sentence, text):
        how, name = re.search(r"(Save it as|to the end of) `(\S+)`:$", sentence).groups()
        with (self.folder / name).open("w" if how == "Save it as" else "a") as file:
            file.write(text)

    def start(self, command):
        words, log = self.words(command), self.logs / f"{len(self.servers)}.log"
        server = Child(command, words, log=log, env=self.env, cwd=self.folder)
        self.servers[words[1]] = self.terminals.enter_context(server)
        server.wait_until(lambda: STARTED.search(server.output()), timeout=300)

    def run(self, command, shown):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return
        done = subprocess.run(
            self.words(command),
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=180,
            check=False,
        )
        match = re.fullmatch(pattern_of(shown), done.stdout)
        assert match, f"{command} printed\n{done.stdout}\nbut the page shows\n{shown}"
        assert done.returncode == (1 if REFUSED.search(shown) else 0)
        if "approval_id" in match.groupdict():
            self.instead["APPROVAL_ID"] = match["approval_id"]


@pytest.mark.broker
@pytest.mark.timeout(600)
def test_the_tutorial_works_as_written(tmp_path):
    blocks = BLOCK.findall(PAGE)
    assert len(blocks) == PAGE.count("```") / 2

    with ExitStack() as terminals:
        reader = Reader(tmp_path, terminals)
        for sentence, language, text in blocks:
            if language == "console":
                for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                    reader.run(*step.split("\n", 1))
            elif language == "sh":
                reader.start(text.strip())
            else:
                reader.write(sentence, text)

    assert re.findall(r'"POST (\S+)', reader.servers["api:app"].output()) == ["/accounts/a-1/close"]
