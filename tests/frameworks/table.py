"""`python -m tests.frameworks.table` rewrites the table in docs/frameworks.md.

A cell says yes unless the rig declares otherwise. The suite holds it to either: a test of a feature must pass where the
cell says yes, and must fail where it says no.
"""

import re
from pathlib import Path

from tests.frameworks import rig as rigs

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
_TABLE = re.compile(r"(?<=<!-- table -->\n).*?(?=<!-- end of table -->)", re.DOTALL)


def rewritten():
    columns = [rigs.load(name) for name in rigs.names()]
    rows, reasons = [["Feature", *(rig.TITLE for rig in columns)]], []
    for feature, title in rigs.FEATURES.items():
        rows.append([title])
        for rig in columns:
            if feature in rig.UNSUPPORTED:
                reasons.append(f"{len(reasons) + 1}. {rig.UNSUPPORTED[feature]}")
            rows[-1].append(f"no ({len(reasons)})" if feature in rig.UNSUPPORTED else "yes")
    head, *body = [f"| {' | '.join(row)} |" for row in rows]
    lines = [head, "|---" * len(rows[0]) + "|", *body, "", *reasons]
    return _TABLE.sub(lambda _: "\n".join(lines).rstrip() + "\n\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(rewritten(), encoding="utf-8")
