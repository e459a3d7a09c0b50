import json
import re
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tidegate.cli import check, policy
from tidegate.errors import InputError
from tidegate.proving.examples import as_yaml
from tidegate.settings import EXAMPLE_DESK
from tidegate.settings.document import Document


def run(command, *arguments):
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def desk(tmp_path):
    return shutil.copytree(EXAMPLE_DESK.parent, tmp_path / "desk")


def test_the_example_desks_claims_hold_and_each_of_its_rules_does_something():
    result = run(policy, "prove", "--config", EXAMPLE_DESK, "--json", "--timeout", 60)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.exit_code, {row["level"] for row in rows}) == (0, {"proved"})
    assert {row["subject"] for row in rows} >= {
        "no customer can refund",
        "no model's write runs without a person",
        "no refund passes what was paid",
    }


def test_a_counterexample_can_be_pasted_as_a_case(desk):
    edit(desk / "policy" / "risk.cedar", " && !context.read_only", " && context.read_only")
    result = run(policy, "prove", "--config", desk, "--timeout", 60)
    assert result.exit_code == 1
    assert re.search(
        r"failed +no model's write .*claims.yaml:\d+\): This call gets ALLOW", result.stdout
    )
    case = re.search(r"(?m)(^  .*\n)+", result.stdout)[0]
    assert "origin: model" in case
    (desk / "policy" / "found.yaml").write_text(f"cases:\n{case}")
    assert "1 pass in found.yaml" in run(check, "--config", desk).stdout


def test_any_text_in_an_example_reads_back_the_same(tmp_path):
    texts = [
        "${HOME}",
        "$${A:-b}",
        "1.0e5",
        "null",
        "no",
        "a: b",
        "x ",
        "\x1b[2J\n",
        "é😀",
        "",
        "<<",
    ]
    case = {"name": "a, b: c", "arguments": {"texts": texts, "010": {"a": None}}}
    assert all(line.isascii() and line.isprintable() for line in as_yaml(case).split("\n"))
    (tmp_path / "a.yaml").write_text(f"cases:\n{as_yaml(case)}")
    assert Document(tmp_path / "a.yaml").values == {"cases": [case]}


def test_a_claim_that_no_call_meets_is_an_error(desk):
    claim = "{name: empty, tool: refund_order, when: context.args.amount_cents < 1, never: ALLOW}"
    (desk / "policy" / "claims.yaml").write_text(f"claims: [{claim}]")
    result = run(policy, "prove", "--config", desk, "--timeout", 60)
    assert (result.exit_code, "No call can meet its `when`" in result.stdout) == (2, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "claims:\n- {name: a, when: context.args.cents > 1, never: ALLOW}",
            r"yaml:2: a: when: it",
        ),
        ("claims:\n- {name: a, never: allow}", r"yaml:2: claims.0.never"),
        ("claims:\n- {name: a, tool: [], never: ALLOW}", r"yaml:2: claims.0.tool"),
        ("claims:\n- {name: a, command: approve, never: ASK}", "take ASK out"),
        ("principals: {}", "give cases or claims"),
    ],
)
def test_check_refuses_a_mistaken_claim(desk, text, message):
    (desk / "policy" / "claims.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        run(check, "--config", desk)


def test_diff_exits_1_only_if_the_new_desk_may_be_looser(desk):
    same = run(policy, "diff", EXAMPLE_DESK, desk)
    assert (same.exit_code, same.stdout[:35]) == (0, "NEW and OLD judge every call alike.")
    edit(desk / "policy" / "risk.cedar", "> 10000", "> 10001")
    looser = run(policy, "diff", EXAMPLE_DESK, desk, "--timeout", 60)
    assert (looser.exit_code, "refund_order: ASK becomes ALLOW" in looser.stdout) == (1, True)
    stricter = run(policy, "diff", desk, EXAMPLE_DESK, "--timeout", 60)
    assert (stricter.exit_code, "refund_order: ALLOW becomes ASK" in stricter.stdout) == (0, True)


def test_diff_says_so_if_both_desks_read_one_folder_of_rules(desk):
    edit(desk / "tidegate.yaml", "directory: policy", f"directory: {EXAMPLE_DESK.parent}/policy")
    edit(desk / "policy" / "risk.cedar", "> 10000", "> 10001")
    assert "so no edit of a rule shows" in run(policy, "diff", EXAMPLE_DESK, desk).stdout


def test_without_the_solver_check_reads_claims_and_prove_names_the_extra():
    program = """
import sys
sys.modules["z3"] = None
from tidegate.cli.main import main
for command in (["check"], ["policy", "prove"]):
    sys.argv = ["tidegate", *command, "--config", sys.argv[-1]]
    try:
        main()
    except SystemExit as end:
        print("exit", end.code)
"""
    done = subprocess.run(
        [sys.executable, "-c", program, EXAMPLE_DESK], capture_output=True, text=True, check=True
    )
    assert re.findall(r"exit (\d)", done.stdout) == ["0", "2"]
    assert "well formed in claims.yaml" in done.stdout
    assert "pip install '.[prove]'" in done.stderr
