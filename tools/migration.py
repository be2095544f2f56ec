"""Write the first migration from sql/manifest.sql, by putting each file in the place of the line that includes it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MANIFEST = ROOT / "sql" / "manifest.sql"
MIGRATION = ROOT / "migrations" / "0001_kernel.sql"

HEADER = "-- Written by `make migration` from sql/, which is the place to read and to edit.\n\n"
INCLUDE = re.compile(r"^\\ir[ \t]+(\S+).*$", re.MULTILINE)


def render(manifest: Path = MANIFEST) -> str:
    included = {manifest}

    def expand(path: Path) -> str:
        def include(line: re.Match[str]) -> str:
            file = path.parent / line[1]
            if not file.is_file():
                sys.exit(f"{path} includes {line[1]}, which does not exist")
            included.add(file)
            return f"\n-- {file.relative_to(manifest.parent.parent)}\n{expand(file)}"

        text = path.read_text(encoding="utf-8")
        if command := re.search(r"^\\(?!ir\s)\w+", text, re.MULTILINE):
            sys.exit(f"{path} uses {command[0]}, but a migration must run without psql")
        return INCLUDE.sub(include, text).strip()

    text = expand(manifest)
    if forgotten := sorted(set(manifest.parent.rglob("*.sql")) - included):
        sys.exit(f"{manifest} leaves out {', '.join(str(path.relative_to(manifest.parent)) for path in forgotten)}")
    return f"{HEADER}{text}\n"


if __name__ == "__main__":
    MIGRATION.parent.mkdir(exist_ok=True)
    MIGRATION.write_text(render(), encoding="utf-8")
    print(f"Wrote {MIGRATION.relative_to(ROOT)}")
