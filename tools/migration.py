"""Write the unreleased migration from sql/ or, with --freeze, mark it as released.

The first migration is sql/manifest.sql, with each file in the place of the line that includes it. A later one is a part
written by hand, followed by the files that are new since the last freeze and the functions and views whose files have
changed, and then by any further steps that were written by hand. noeta_pg/_migration.py describes steps.
"""

import hashlib
import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

HEADER = "-- Written by `make migration` from sql/, which is the place to read and to edit.\n\n"
DIVIDER = "-- Above this line, write by hand. Below it, `make migration` writes from sql/.\n"
COMMENTS_ONLY = "-- comments only\n"
SETTINGS = "sql/settings.sql"

INCLUDE = re.compile(r"^\\ir[ \t]+(\S+).*$", re.MULTILINE)
REPLACEABLE = re.compile(r"^create (function|view) ", re.MULTILINE)
IRREPLACEABLE = re.compile(r"^(create (?!function |view )|alter |insert |do )", re.MULTILINE)
STEP = re.compile(r"^(?=-- step(?::.*)? *$)", re.MULTILINE)

# A function's body, between $$, is read as code. Any other quoted text is one token, whatever it holds.
TOKEN = re.compile(
    r"""--[^\n]* | /\*.*?\*/
    | [eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "[^"]*" | (\$[a-zA-Z_]\w*\$).*?\1
    | \w+ | \S""",
    re.VERBOSE | re.DOTALL,
)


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

    above, _, below = (path.read_text(encoding="utf-8") if path.exists() else "").partition(DIVIDER)
    later_steps = "".join(STEP.split(below)[1:])
    reworded = [name for name in changed if frozen["code"].get(name) == _digest(_code(sources[name]))]
    by_hand = [name for name in changed if name in frozen["sources"] and IRREPLACEABLE.search(sources[name])]
    left = [name for name in by_hand if name not in reworded] + removed
    left = [name for name in left if name != SETTINGS]

    text = COMMENTS_ONLY if changed == reworded and not (removed or _code(above + later_steps)) else ""
    # Replacing a function resets its settings, so those always follow.
    for name in [*(name for name in changed if name != SETTINGS), SETTINGS]:
        if name == SETTINGS or name not in by_hand:
            text += f"\n-- {name}\n" + REPLACEABLE.sub(r"create or replace \1 ", sources[name]) + "\n"
        elif name in reworded:
            text += f"\n-- {name}\n" + "".join(f"{each}\n" for each in _split(sources[name])[1])
    return path, f"{above.strip()}\n\n{DIVIDER}{text}\n{later_steps}".strip() + "\n", left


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
    sources = expand(root)[1]
    frozen["sources"] = {name: _digest(source) for name, source in sources.items()}
    frozen["code"] = {name: _digest(_code(source)) for name, source in sources.items()}
    (root / "migrations" / "frozen.json").write_text(json.dumps(frozen, indent=2) + "\n", encoding="utf-8")
    print(f"Froze {path.relative_to(root)}")


def _frozen(root: Path) -> dict[str, dict[str, str]]:
    """The digests of the released migrations, and of the files in sql/ at the last release: whole, and code alone."""
    record = root / "migrations" / "frozen.json"
    return json.loads(record.read_text(encoding="utf-8")) if record.exists() else {"migrations": {}, "sources": {}}


def _split(sql: str) -> tuple[list[str], list[str]]:
    """Return the tokens of the code, and the text of each `comment on` statement."""
    code, comments = list[str](), list[str]()
    statement: list[re.Match[str]] = []
    for token in TOKEN.finditer(sql):
        if not token[0].startswith(("--", "/*")):
            statement.append(token)
        if token[0] == ";":
            if [each[0] for each in statement[:2]] == ["comment", "on"]:
                comments.append(sql[statement[0].start() : token.end()])
            else:
                code += [each[0] for each in statement]
            statement = []
    return code + [each[0] for each in statement], comments


def _code(sql: str) -> str:
    return " ".join(_split(sql)[0])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if __name__ == "__main__":
    if sys.argv[1:] not in ([], ["--freeze"]):
        sys.exit("The only option is --freeze")
    (freeze if sys.argv[1:] else write)()
