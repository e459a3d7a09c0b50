"""A copy of the example desk with scripted models, and a way to evaluate it."""

import json
import shutil

import pytest
import yaml

from tidegate.chat import ChatModel, ChatReply, ToolRequest
from tidegate.decisions import Usage
from tidegate.evaluation.dataset import load_dataset
from tidegate.evaluation.experiment import evaluate
from tidegate.evaluation.plan import Plan
from tidegate.evaluation.systems import candidates
from tidegate.settings import EXAMPLE_DESK, load_policy, load_settings

SCRIPT = {
    "kind": "scripted",
    "answers": {"route": {"review": 0.9, "draft": 0.1}},
    "rules": [
        {"pattern": "Where", "answers": {"route": {"lookup": 0.95, "review": 0.05}}},
        {"pattern": "Thanks", "answers": {"route": {"draft": 0.75, "review": 0.25}}},
    ],
}


class Chat(ChatModel):
    """Proposes a refund when asked to, and otherwise replies. Each call is 1,000 and 100 tokens."""

    name, model, max_tokens = "local", "SmolLM2-360M-Instruct", 100

    def __init__(self):
        self.calls = 0

    async def complete(self, messages, tools):
        self.calls += 1
        last, usage = messages[-1], Usage(1000, 100)
        if last["role"] == "user" and "refund" in last["content"]:
            call = ToolRequest("refund_order", '{"order_id": "1842", "amount_cents": 6000}')
            return ChatReply(None, [call], "tool_calls", self.model, usage)
        return ChatReply("You are welcome.", model=self.model, usage=usage)


class Lab:
    def __init__(self, folder):
        self.folder, self.out, self.chat = folder, folder / "out", Chat()
        self.config, self.data = folder / "tidegate.yaml", folder / "set.jsonl"
        shutil.copytree(EXAMPLE_DESK.parent / "policy", folder / "policy")
        self.desk = yaml.load(EXAMPLE_DESK.read_text(encoding="utf-8"), yaml.CSafeLoader)
        self.desk |= {"decision": {"providers": [SCRIPT]}, "draft": {}}
        self.desk["evaluation"] = {"outputs": self.desk["evaluation"]["outputs"]}
        self.desk["routing"] |= {"margin": 0.2, "calibrated_for": None}

    def write(self, rows, **sections):
        self.data.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
        self.config.write_text(json.dumps(self.desk | sections), encoding="utf-8")

    def run(self, rows, *, systems=(), sections=None, plan=None, **options):
        self.write(rows, **(sections or {}))
        settings = load_settings(self.config)
        dataset = load_dataset(self.data, settings, settings.evaluation.principal)
        chosen = candidates(settings, systems)
        planned = Plan(settings, load_policy(settings), dataset, chosen, **(plan or {}))
        return evaluate(planned, self.out, serve=None, chat=self.chat, **options)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)
