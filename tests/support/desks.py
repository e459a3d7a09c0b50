"""The example desk without its facts, for tests in which a refund should be one call."""

import shutil

import yaml

from tidegate.settings import EXAMPLE_DESK


def copy_example(folder, *, facts):
    """It returns the settings file."""
    shutil.copytree(EXAMPLE_DESK.parent, folder, dirs_exist_ok=True)
    config = folder / EXAMPLE_DESK.name
    if not facts:
        document = yaml.safe_load(config.read_text())
        refund = document["tools"]["refund_order"]
        del refund["reads"], refund["facts"], refund["limits"]["refunded"]
        config.write_text(yaml.safe_dump(document, sort_keys=False))
        (folder / "policy" / "facts.cedar").unlink()
        for path in (folder / "policy").glob("*.yaml"):
            path.unlink()
    return config
