"""Write the unreleased migration from sql/ or, with --freeze, mark it as released.

The first migration is sql/manifest.sql, with each file in the place of the line that includes it. A later one is a part
written by hand, followed by the functions and views whose files have changed since the last freeze.
"""

import hashlib
import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

HEADER = "-- Written by `make migration` from sql/, which is the place to read and to edit.\n\n"
DIVIDER = "-- Above this line, write by hand. Below it, `make migration` writes from sql/.\n"
SETTINGS = "sql/settings.sql"

INCLUDE = re.compile(r"^\\ir[ \t]+(\S+).*$", re.MULTILINE)
REPLACEABLE = re.compile(r"^create (function|view) ", re.MULTILINE)
IRREPLACEABLE = re.compile(r"^(create (?!function |view )|alter |insert |do )", re.MULTILINE)


def expand(root: Path) -> tuple[str, dict[str, str]]:
    """Return the whole schema as one text, and the text of each included file by its path, in the manifest's order."""
    manifest = root / "sql" / "manifest.sql"
    sources: dict[str, str] = {}

    def read(path: Path) -> str:
        def include(line: re.Match[str]) -> str:
            file = path.parent / line[1]
            if not file.is_file():
                sys.exit(f"{path} includes {line[1]}, which does not exist")
            name = file.relative_to(root).as_posix()
            sources[name] = read(file)
            return f"\n-- {name}\n{sources[name]}"

        text = path.read_text(encoding="utf-8")
        if command := re.search(r"^\\(?!ir\s)\w+", text, re.MULTILINE):
            sys.exit(f"{path} uses {command[0]}, but a migration must run without psql")
        return INCLUDE.sub(include, text).strip()

    whole = read(manifest)
    if forgotten := sorted(set(manifest.parent.rglob("*.sql")) - {manifest, *(root / name for name in sources)}):
        sys.exit(f"{manifest} leaves out {', '.join(str(path.relative_to(manifest.parent)) for path in forgotten)}")
    return whole, sources


def draft(root: Path = ROOT) -> tuple[Path, str, list[str]] | None:
    """Return the unreleased migration's path and text, and the changed files that it cannot cover by itself."""
    whole, sources = expand(root)
    folder = root / "migrations"
    frozen = _frozen(root)
    for name, digest in frozen["migrations"].items():
        if not (folder / name).exists() or _digest((folder / name).read_text(encoding="utf-8")) != digest:
            sys.exit(f"migrations/{name} is released, and must stay as it was")
    if not frozen["migrations"]:
        return folder / "0001_kernel.sql", f"{HEADER}{whole}\n", []

    number = f"{len(frozen['migrations']) + 1:04}"
    path = next(folder.glob(f"{number}_*.sql"), folder / f"{number}_changes.sql")
    changed = [name for name, text in sources.items() if frozen["sources"].get(name) != _digest(text)]
    removed = [name for name in frozen["sources"] if name not in sources]
    if not (changed or removed or path.exists()):
        return None

    by_hand = path.read_text(encoding="utf-8").partition(DIVIDER)[0] if path.exists() else ""
    # Replacing a function resets its settings, so those always follow.
    written = [*(name for name in changed if not IRREPLACEABLE.search(sources[name])), SETTINGS]
    text = "".join(
        f"\n-- {name}\n" + REPLACEABLE.sub(r"create or replace \1 ", sources[name]) + "\n" for name in written
    )
    return path, f"{by_hand.strip()}\n\n{DIVIDER}{text}".lstrip(), [n for n in changed + removed if n not in written]


def write(root: Path = ROOT) -> None:
    if not (found := draft(root)):
        print("sql/ is as it was released, so no migration is needed")
        return
    path, text, left = found
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path.relative_to(root)}")
    if left:
        print(f"Its top, which you write by hand, must cover the changes to {', '.join(left)}")


def freeze(root: Path = ROOT) -> None:
    if not (found := draft(root)):
        sys.exit("Every migration is frozen already")
    path, text, _ = found
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        sys.exit(f"{path.relative_to(root)} is stale: run `make reference` and the tests first")
    frozen = _frozen(root)
    frozen["migrations"][path.name] = _digest(text)
    frozen["sources"] = {name: _digest(source) for name, source in expand(root)[1].items()}
    (root / "migrations" / "frozen.json").write_text(json.dumps(frozen, indent=2) + "\n", encoding="utf-8")
    print(f"Froze {path.relative_to(root)}")


def _frozen(root: Path) -> dict[str, dict[str, str]]:
    """The digests of the released migrations, and of the files in sql/ as they were at the last release."""
    record = root / "migrations" / "frozen.json"
    return json.loads(record.read_text(encoding="utf-8")) if record.exists() else {"migrations": {}, "sources": {}}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--freeze"]):
        sys.exit("The only option is --freeze")
    (freeze if sys.argv[1:] else write)()
