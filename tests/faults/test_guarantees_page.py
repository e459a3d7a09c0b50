import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = "".join(
    (ROOT / "docs" / name).read_text(encoding="utf-8")
    for name in ("reference/guarantees.md", "contributing/guarantee-tests.md")
)


def test_every_test_that_the_page_names_exists():
    sources = (path.read_text(encoding="utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    defined = {name for source in sources for name in re.findall(r"def (test_\w+)\(", source)}
    named = set(re.findall(r"\btest_\w+", PAGE))
    assert named
    assert named - defined == set()


def test_every_row_of_a_table_of_tests_names_one():
    tables = re.findall(r"\| Tests \|\n[|-]+\n((?:\|.*\n)+)", PAGE)
    assert tables
    assert [row for table in tables for row in table.splitlines() if "`test_" not in row] == []
