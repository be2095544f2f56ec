"""`python -m tests.frameworks.table` rewrites the list of features in docs/frameworks.md.

A framework has a feature unless its rig declares otherwise. The suite holds it to either: a test of the feature must
pass, or must fail where the list names an exception.
"""

import re
from pathlib import Path

from tests.frameworks import rig as rigs

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end of table -->)", re.DOTALL)


def rewritten():
    every, lines = [rigs.load(name) for name in rigs.names()], []
    for feature, title in rigs.FEATURES.items():
        lacking = [f". Not {rig.TITLE}: {rig.UNSUPPORTED[feature]}" for rig in every if feature in rig.UNSUPPORTED]
        lines.append(f"- {title}{''.join(lacking)}")
    return _TABLE.sub(lambda _: "\n".join(lines).rstrip() + "\n\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(rewritten(), encoding="utf-8")
