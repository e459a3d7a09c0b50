import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tidegate._support.processes import free_port
from tidegate.cli import check, init
from tidegate.errors import InputError


def invoke(command, *arguments):
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)


def findings(desk, level):
    result = invoke(check, "--config", desk, "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == any(row["level"] == "failed" for row in rows)
    return [row["message"] for row in rows if row["level"] == level]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def desk(tmp_path, monkeypatch):
    # `check` lists the shop's MCP tools, and must not meet a demo that happens to run.
    monkeypatch.setenv("TIDEGATE_SHOP_URL", f"http://127.0.0.1:{free_port()}")
    assert invoke(init, tmp_path / "my desk").exit_code == 0
    return tmp_path / "my desk"


def test_a_new_desk_and_the_resume_desk_pass(desk):
    for folder in (desk, Path(__file__).parents[2] / "examples" / "resume-desk"):
        assert findings(folder, "failed") == []
        assert any("pass in cases.yaml" in message for message in findings(folder, "ok"))


def test_init_overwrites_nothing(desk):
    (desk / "tidegate.yaml").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        invoke(init, desk)
    assert (desk / "tidegate.yaml").read_text() == "mine"


def test_a_loosened_rule_fails_its_case(desk):
    edit(desk / "policy" / "risk.cedar", "> 10000", "> 20000")
    (failure,) = findings(desk, "failed")
    assert "cases.yaml:36: one cent more needs a supervisor: expected ASK, got ALLOW" in failure


def test_a_typing_error_does_not_pass_for_a_denial(desk):
    edit(desk / "policy" / "cases.yaml", "amount_cents: 100}", "amount: 100}")
    (failure,) = findings(desk, "failed")
    assert "invalid_arguments" in failure


def test_a_misspelt_key_in_a_case_names_its_line(desk):
    edit(desk / "policy" / "cases.yaml", "expect: ALLOW", "expcet: ALLOW")
    with pytest.raises(InputError, match=r"cases\.yaml:13: cases\.0\.expcet"):
        invoke(check, "--config", desk)


def test_it_warns_of_a_router_without_probabilities_and_a_model_without_a_price(desk, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DECISION__PROVIDERS", '[{"kind": "none"}]')
    monkeypatch.setenv("TIDEGATE_DRAFT__MODEL", "unheard-of")
    warnings = " ".join(findings(desk, "warning"))
    assert "all text will go to review" in warnings and "unheard-of has no price" in warnings


def test_it_names_what_the_cluster_lacks(desk, bootstrap_servers, topic_prefix, monkeypatch):
    monkeypatch.setenv("TIDEGATE_BOOTSTRAP_SERVERS", bootstrap_servers)
    monkeypatch.setenv("TIDEGATE_TOPIC_PREFIX", topic_prefix)
    assert any(f"{topic_prefix}outbox is missing" in each for each in findings(desk, "failed"))


def test_a_bad_policy_exits_2_with_its_place(desk):
    edit(desk / "policy" / "access.cedar", "amount_cents", "amount")
    command = [sys.executable, "-m", "tidegate", "check"]
    done = subprocess.run(command, cwd=desk, env=os.environ, capture_output=True, text=True)
    assert (done.returncode, "access.cedar, line 25" in done.stderr) == (2, True)
