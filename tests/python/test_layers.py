"""Imports point one way: see docs/architecture.md."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import noeta_pg

PACKAGE = Path(noeta_pg.__file__).parent

# A part may import from earlier rows only. "__init__" is the package's own public names.
LAYERS = [
    {"_forks", "_gists", "_items", "_moments", "_names", "_repeatable", "_orms"},
    {"_threads"},
    {"errors", "_files", "_steps"},
    {"_attachment", "_durations", "_json", "_dsn", "_migration"},
    {"_codec", "_retry"},
    {"_types"},
    {"_failure", "client", "_handler"},
    {"_conversation", "_redaction", "schema"},
    {"_extension", "embedded", "worker"},
    {"otel", "workflow"},
    {"_app"},
    {"__init__"},
    {"console", "django", "sqlalchemy", "testing", "turns"},
    {"langgraph", "openai_agents", "pydantic_ai"},
    {"agent"},
    {"cli"},
    {"__main__"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}


def imported(node, package):
    """The dotted names that a node imports, in functions too, but not those that only the type checker sees."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child, package)


def test_no_part_imports_from_its_own_layer_or_a_higher_one():
    wrong = []
    for file in PACKAGE.rglob("*.py"):
        path = file.relative_to(PACKAGE)
        part = path.parts[0].removesuffix(".py")
        assert part in RANK, f"give {part} a layer"
        for name in imported(ast.parse(file.read_text(encoding="utf-8")), ".".join(["noeta_pg", *path.parts[:-1]])):
            top, inner, *_ = [*name.split("."), "__init__"]
            other = inner if inner in RANK else "__init__"
            if top == "noeta_pg" and other != part and RANK[other] >= RANK[part]:
                wrong.append(f"{path} imports {name}")
    assert wrong == []
