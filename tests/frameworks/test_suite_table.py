"""The table in docs/frameworks.md says what the suite shows."""

import re
from pathlib import Path

from tests.frameworks import rig as rigs
from tests.frameworks import table


def test_the_table_in_the_docs_is_up_to_date():
    assert table.PAGE.read_text(encoding="utf-8") == table.rewritten(), "run python -m tests.frameworks.table"


def test_every_row_has_a_test_and_a_rig_declares_only_rows():
    suite = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("test_suite_*.py"))
    assert set(re.findall(r'mark\.feature\("(\w+)"\)', suite)) == set(rigs.FEATURES)
    assert {feature for name in rigs.names() for feature in rigs.load(name).UNSUPPORTED} <= set(rigs.FEATURES)
