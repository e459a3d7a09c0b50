"""What a running program takes from its folder. The tests play the clock."""

import shutil

import pytest
import yaml

from tests.support.desks import copy_example
from tests.support.pipeline import merged
from tidegate.errors import InputError
from tidegate.settings import load_policy, load_settings, watching
from tidegate.settings.watching import PolicyWatch, require_whole

RULE = """@id("no-13") forbid (principal, action == Action::"refund_order", resource)
when { context.args.amount_cents == 13 };"""
FREEZE = '@id("freeze") forbid (principal, action, resource is Tool);'


def edit(folder, version=2, **desk):
    config = folder / "tidegate.yaml"
    document = merged(yaml.safe_load(config.read_text()), desk)
    config.write_text(yaml.safe_dump(merged(document, {"policy": {"version": version}})))


def write(folder, name, text):
    (folder / "policy" / name).write_text(text)


def watch_of(folder, **options):
    settings = load_settings(folder)
    return PolicyWatch(settings, load_policy(settings), **options)


def settle(watch):
    for now in (0, 10, 20, 30):
        watch.look(now)
    return watch.current.policy.version


@pytest.fixture
def folder(tmp_path):
    return copy_example(tmp_path / "desk", facts=True).parent


@pytest.fixture
def watch(folder):
    return watch_of(folder)


def test_a_higher_version_is_taken_once_the_folder_is_quiet(folder, watch):
    edit(folder)
    watch.look(0)
    write(folder, "late.cedar", RULE)
    for now in (1.9, 3.8):
        watch.look(now)
        assert watch.current.policy.version == 1
    watch.look(4)
    assert (watch.current.policy.version, watch.refusal) == (2, None)
    assert "no-13" in watch.current.policy.rules.parsed


def test_the_router_gets_the_new_signatures_and_roles_and_keeps_the_rest(folder, watch, caplog):
    refund = {
        "amendable": {"order_id": "any"},
        "arguments": {"properties": {"amount_cents": {"maximum": 900_000}}},
        "timeout": "9s",
    }
    edit(
        folder,
        tools={"refund_order": refund},
        policy={"model_roles": ["agent", "bot"]},
        timing={"approval_ttl": "1h"},
    )
    before = watch.current.settings
    assert settle(watch) == 2
    desk = watch.current.settings
    tool = desk.tools["refund_order"]
    assert (tool.amendable["order_id"], desk.policy.model_roles) == ("any", ["agent", "bot"])
    assert tool.arguments["properties"]["amount_cents"]["maximum"] == 900_000
    assert (tool.timeout.seconds, desk.timing) == (5, before.timing)
    assert "need a restart: timing, tools.refund_order.timeout." in caplog.text


def test_a_config_maps_swap_is_seen(tmp_path):
    mount = tmp_path / "mount"
    for name in ("..1", "..2"):
        copy_example(mount / name, facts=True)
    edit(mount / "..2")
    (mount / "..data").symlink_to("..1")
    for name in ("tidegate.yaml", "policy"):
        (mount / name).symlink_to(f"..data/{name}")
    watch = watch_of(mount)
    assert settle(watch) == 1
    (mount / "..next").symlink_to("..2")
    (mount / "..next").replace(mount / "..data")
    shutil.rmtree(mount / "..1")
    assert settle(watch) == 2


def test_a_swapped_link_to_the_whole_folder_is_seen(folder, tmp_path):
    (current := tmp_path / "current").symlink_to(folder)
    watch = watch_of(current)
    edit(newer := shutil.copytree(folder, tmp_path / "newer"))
    current.unlink()
    current.symlink_to(newer)
    assert settle(watch) == 2


def test_the_policy_may_move_to_another_directory(folder, watch):
    (folder / "policy").rename(folder / "rules")
    edit(folder, policy={"directory": "rules"})
    assert settle(watch) == 2


def in_refund(**fields):
    return lambda folder: edit(folder, 4, tools={"refund_order": fields})


def add_tool(folder):
    edit(
        folder,
        4,
        tools={"ping": {"description": "d", "arguments": {}, "adapter": {"kind": "event"}}},
    )


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda f: write(f, "new.cedar", "forbid ("), "new.cedar"),
        (lambda f: write(f, "new.cedar", FREEZE), "expected ALLOW, got DENY"),
        (lambda f: (f / "policy/cases.yaml").unlink(), "cases of cases.yaml are missing"),
        (lambda f: (f / "policy/mine.cedar").unlink(), "with it the rule no-13"),
        (lambda f: write(f, "mine.cedar", ""), "with it the rule no-13"),
        (lambda f: (f / "tidegate.yaml").unlink(), "No such file"),
        (lambda f: (edit(f, 3), write(f, "mine.cedar", "//")), "3 already stands for other rules"),
        (lambda f: edit(f, 2), "To roll back"),
        (in_refund(limits={"refunded_24h": {"sum": None}}), "Give the changed limit a new name"),
        (in_refund(limits={"refunded_24h": {"window": "30d"}}), "has a longer window"),
        (in_refund(limits={"refunded": {"continues": "a.b"}}), "refund_order.refunded is gone"),
        (
            in_refund(promise="can_be_asked"),
            "restart, because tools.refund_order.promise has changed",
        ),
        (in_refund(adapter={"url": "http://127.0.0.1:1/"}), "tools.refund_order.adapter has"),
        (in_refund(arguments={"properties": {"why": {"type": "string"}}}), "has other arguments"),
        (lambda f: edit(f, 4, tools={"get_order": {"partition_by": "tenant"}}), "partition_by has"),
        (add_tool, "needs a restart, because the tool ping is new"),
    ],
)
def test_a_bad_edit_is_refused_loudly_and_the_old_policy_stays(folder, caplog, spoil, words):
    write(folder, "mine.cedar", RULE)
    edit(folder, 3)
    watch = watch_of(folder)
    before = watch.current
    edit(folder, 4)
    spoil(folder)
    settle(watch)
    assert watch.current is before
    assert words in watch.refusal
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_refusal_is_repeated_until_the_edit_is_mended(folder, watch, caplog):
    edit(folder)
    write(folder, "new.cedar", FREEZE)
    settle(watch)
    watch.look(100)
    assert len(caplog.records) == 2
    write(folder, "new.cedar", RULE)
    assert (settle(watch), watch.refusal) == (2, None)


def test_rules_may_move_to_another_file_or_leave_a_comment_behind(folder):
    write(folder, "mine.cedar", RULE)
    watch = watch_of(folder)
    (folder / "policy/mine.cedar").rename(folder / "policy/ours.cedar")
    edit(folder)
    assert settle(watch) == 2
    write(folder, "ours.cedar", "// None for now.")
    edit(folder, 3)
    assert settle(watch) == 3
    (folder / "policy/ours.cedar").unlink()
    assert (settle(watch), watch.refusal) == (3, None)


def test_comments_line_endings_and_the_order_of_keys_are_not_other_rules(folder, watch):
    path = folder / "policy/risk.cedar"
    path.write_bytes(b"// Why.\r\n" + path.read_bytes().replace(b"\n", b" \r\n"))
    edit(folder, 1)
    assert (settle(watch), watch.refusal) == (1, None)


def test_the_deployment_has_the_last_word(folder):
    def admit(settings, policy):
        raise InputError("Not here.")

    watch = watch_of(folder, admit=admit)
    edit(folder)
    assert (settle(watch), watch.refusal) == (1, "Not here.")


def test_a_starting_worker_is_held_to_the_cases_too(folder, monkeypatch):
    monkeypatch.setattr(watching, "QUIET_SECONDS", 0)
    write(folder, "new.cedar", FREEZE)
    settings = load_settings(folder)
    with pytest.raises(InputError, match="expected ALLOW"):
        require_whole(settings, load_policy(settings))
