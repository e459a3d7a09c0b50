"""The generated pages are current, and everything on them has a meaning in words."""

import ast

import pytest

from tests.docs.reference import FOLDER, PAGES, codes, commands, settings


def test_every_setting_has_a_meaning():
    assert [
        f"{settings.key(model)}: {name}"
        for model in settings.sections()
        for name in settings.fields(model)
        if not settings.words(model, name)
    ] == [], "Add these to tests/docs/reference/settings.yaml"


def test_no_meaning_outlives_its_setting():
    models = {settings.key(base): model for model in settings.sections() for base in model.__mro__}
    assert [
        f"{key}: {name}"
        for key, names in settings.MEANINGS.items()
        for name in names.keys() - {"_"}
        if key not in models or name.removesuffix(" (default)") not in models[key].model_fields
    ] == []


def test_every_command_and_option_has_help():
    assert [
        (name, each.name)
        for name, leaf in commands.leaves()
        for each in (leaf, *commands.shown(leaf))
        if not each.help
    ] == []


def test_the_codes_that_are_explained_are_those_of_the_source():
    modules = codes.sources()
    given, explained = codes.given(modules), codes.explained()
    assert given - explained == set(), "Add these to tests/docs/reference/codes.yaml"
    # A few codes reach their call through a variable, which `given` does not follow.
    nodes = (node for module in modules for node in ast.walk(module))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    assert explained - given - literals == set()


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    written = (FOLDER / name).read_text(encoding="utf-8")
    assert written == PAGES[name](), "Run python -m tests.docs.reference"
