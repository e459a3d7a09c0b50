import shutil
from datetime import timedelta

import pytest

from tidegate.errors import InputError
from tidegate.settings import EXAMPLE_DESK, load_policy, load_settings

EXAMPLE = EXAMPLE_DESK.read_text()
JWT = "identity:\n  mode: jwt\n  issuer: i\n  audience: a\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, **overrides):
        (tmp_path / "tidegate.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_settings(**overrides)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE,
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace(":\n", ":  \n\n"),
        f"---\n{EXAMPLE}\n...",
        EXAMPLE + "limits:\n  # nesting: 8\nidentity:\n",
    ],
    ids=["BOM", "CRLF", "blank lines", "markers", "emptied sections"],
)
def test_a_file_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved) == load(EXAMPLE)


def test_yaml_1_1_does_not_turn_words_into_other_things(load):
    settings = load(
        "policy:\n  model_roles: [no, on, 010, 1:30, 2026-01-01]\n  version: 010\n"
        "registry: {url: 'https://registry.example', auto_register: no}\n"
    )
    assert settings.policy.model_roles == ["no", "on", "010", "1:30", "2026-01-01"]
    assert (settings.policy.version, settings.registry.auto_register) == (10, False)


def test_a_merge_key_may_be_overridden(load):
    delegates = "  delegates:\n  - &bot {id: a, roles: [x]}\n  - {<<: *bot, id: b}\n"
    settings = load(JWT + "  jwks_url: https://login.example\n" + delegates)
    assert [(each.id, each.roles) for each in settings.identity.delegates] == [
        ("a", ["x"]),
        ("b", ["x"]),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nlimts: {}", r":2: limts: .* Did you mean limits\?"),
        (
            "timing:\n\n  approval-ttl: 1h",
            r":3: timing.approval-ttl: .* Did you mean approval_ttl\?",
        ),
        ("limits: {}\nnesting: 8", r":2: nesting: .* there is limits.nesting"),
        ("policy:\n  zzz: 1", r":2: .* There are: directory, version"),
        ("limits:\n  nesting: 8\n  nesting: 9", r":3: 'nesting' is given twice, first on line 2"),
        ("limits:\n\tnesting: 8", r":2: YAML takes spaces here, not tabs"),
        ("limits:\n\xa0\xa0nesting: 8", r":2: .* no-break spaces"),
        ("limits:\n  nesting: 99", r":2: limits.nesting: .* less than or equal to 32"),
        ("limits:\n  nesting:8", r":1: limits: this must be a section"),
        (
            "timing:\n  approval_ttl: 500",
            r":2: timing.approval_ttl: write a duration with its unit",
        ),
        ("policy:\n  model_roles:\n  - a\n  - true", r":4: policy.model_roles.1: .* in quotes"),
        ("routing:\n  instructions: Decide: now", r":2: .* in quotes"),
        ('lookup:\n  reply: "\\d"', r":2: .* single quotes"),
        ("policy:\n  directory: ${NOT_SET_ANYWHERE}", r":2: it uses \${NOT_SET_ANYWHERE}"),
        ("lookup:\n  reply: x", r":1: lookup.tool: this setting is required"),
        ("policy:\n  directory:", r":2: policy.directory: it has no value"),
        ("- a", r":1: settings are lines"),
        ("limits: {}\n---\nlimits: {}", r":2: .*another document"),
        ("limits: {}\n\x1b[2J", r":2: there is a control character"),
        ('"\\e[2J": 1', r":1: '\\x1b\[2J'"),
        ("a: !!python/object/apply:os.getcwd []", r":1: the YAML is broken"),
        ("a: !!int x", r": a value does not fit its !! tag"),
        ("a: &a [*a]", r": it nests too deeply"),
        (BOMB, r": it has more than 100,000 values"),
        ("limits: {}".encode("utf-16"), r": the file is not UTF-8"),
        (JWT, r":1: identity: mode: jwt needs jwks_url"),
        (JWT + "  jwks_url: http://login.example", r":5: identity.jwks_url: use https"),
        (JWT + "  algorithms: [HS256]", r":5: identity.algorithms.0"),
        ("identity:\n  jwks_url: https://login.example", r":1: identity: add mode: jwt"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_file_line_and_cause(load, text, message):
    with pytest.raises(InputError, match=r"^tidegate\.yaml" + message):
        load(text)


def test_a_mistake_inside_a_tools_adapter_has_its_line(load):
    line = EXAMPLE[: EXAMPLE.index("method: GET")].count("\n") + 1
    with pytest.raises(InputError, match=rf":{line}: tools.get_order.adapter.metod: .* method\?"):
        load(EXAMPLE.replace("method: GET", "metod: GET"))


@pytest.mark.parametrize(
    "text",
    [
        "registry: {url: 'https://me:hunter2@registry.example'}",
        "registry: {url: 'https://registry.example', username: me, password: hunter2}",
        "registry:\n  password: hunter2: x",
    ],
)
def test_no_error_repeats_a_secret(load, text):
    with pytest.raises(InputError) as caught:
        load(text)
    assert "hunter2" not in str(caught.value)


def test_options_win_over_variables_and_variables_over_the_file(load, monkeypatch, tmp_path):
    monkeypatch.setenv("TIDEGATE_LIMITS__NESTING", "5")
    monkeypatch.setenv("TIDEGATE_LIMITS__DRAFT_TURNS", "5")
    monkeypatch.setenv("TIDEGATE_ENCODING", "")
    monkeypatch.setenv("TTL", "2h")
    settings = load(
        "limits: {nesting: 4, draft_turns: 4, history_turns: 4}\nstate_dir: state\n"
        "timing:\n  review_ttl: ${TTL}\nrouting:\n  instructions: ${UNSET:-Pick} $${TTL}",
        limits={"draft_turns": 6},
    )
    limits = settings.limits
    assert (limits.history_turns, limits.nesting, limits.draft_turns) == (4, 5, 6)
    assert settings.timing.review_ttl == timedelta(hours=2)
    assert settings.routing.instructions == "Pick ${TTL}"
    assert settings.state_dir == tmp_path.resolve() / "state"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("TIDEGATE_BOOTSTRAP_SERVER", "Did you mean TIDEGATE_BOOTSTRAP_SERVERS"),
        ("TIDEGATE_IDENTITY_MODE", "Did you mean TIDEGATE_IDENTITY__MODE"),
        ("TIDEGATE_IDENTTY__MODE", "Did you mean TIDEGATE_IDENTITY__MODE"),
        ("TIDEGATE_SHOPURL", "Did you mean TIDEGATE_SHOP_URL"),
        ("TIDEGATE_IDENTITY__MDOE", "Did you mean mode"),
        ("TIDEGATE_LIMITS__NESTING", "valid integer"),
        ("TIDEGATE_LIMITS", "is not JSON"),
    ],
)
def test_a_mistaken_variable_is_named(load, monkeypatch, name, message):
    monkeypatch.setenv(name, "jwt")
    with pytest.raises(InputError, match=f"^{name}.*{message}"):
        load(EXAMPLE)


def test_other_variables_are_left_alone(load, monkeypatch):
    monkeypatch.setenv("TIDEGATE_REGISTRY_TOKEN", "secret")
    monkeypatch.setenv("TIDEGATE_CONSOLE_PORT", "tcp://192.0.2.1:80")
    monkeypatch.setenv("TIDEGATE_SERVICE_HOST", "192.0.2.1")
    settings = load("registry: {url: 'https://r.example', token: {env: TIDEGATE_REGISTRY_TOKEN}}")
    assert settings.registry.token.env == "TIDEGATE_REGISTRY_TOKEN"


def test_the_example_desk_never_stands_in_for_a_users_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_settings().base_dir == EXAMPLE_DESK.parent.resolve()
    (tmp_path / "tidegate.yml").touch()
    with pytest.raises(InputError, match="rename the file"):
        load_settings()
    monkeypatch.setenv("TIDEGATE_CONFIG", "tidegate.yaml")
    with pytest.raises(InputError, match="No such file"):
        load_settings()


def test_policy_files_as_editors_leave_them(tmp_path):
    directory = shutil.copytree(EXAMPLE_DESK.parent / "policy", tmp_path / "policy")
    settings = load_settings(EXAMPLE_DESK)
    for path in directory.glob("*.cedar"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    (directory / "._rules.cedar").write_bytes(b"\xff")
    assert load_policy(settings, directory).hash == load_policy(settings).hash

    (directory / "more.cedar").write_text("\n\nforbid (principal, action resource);")
    with pytest.raises(InputError, match=r"more\.cedar"):
        load_policy(settings, directory)
    (directory / "more.cedar").rename(directory / "more.cedar.txt")
    with pytest.raises(InputError, match="rename the file"):
        load_policy(settings, directory)


def test_a_question_goes_to_a_person_well_before_its_topic_deletes_it():
    short = {"retention": {"routed.draft": "2h"}}
    assert load_settings(EXAMPLE_DESK, kafka=short).timing.queue_timeout == timedelta(hours=1)
    with pytest.raises(InputError, match="more than half the retention"):
        load_settings(EXAMPLE_DESK, timing={"queue_timeout": "13h"})
