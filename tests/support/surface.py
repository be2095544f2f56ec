"""Lists all that a release promises to keep working. `make surface` records it in tests/surface.txt."""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap
import tomllib
import typing
from pathlib import Path

import click
import psycopg

import noeta_pg
import pytest_noeta_pg
from noeta_pg import schema
from noeta_pg.cli import main
from noeta_pg.console import create_app
from noeta_pg.embedded._server import TemporaryServer

RECORD = Path(__file__).parents[1] / "surface.txt"

_ON_DEMAND = {"noeta_pg.agent.plugins": ["Mcp"], "noeta_pg.testing": ["ScriptedModel"]}
# Users are given these, and never make one.
_GIVEN = {"Call", "Claim", "Context", "KeptClaim", "Options", "PluginContext", "TaskId", "ToolContext", "Turn"}

_FUNCTIONS = r"""
select format('sql noeta.%s(%s) -> %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
from pg_proc where pronamespace = 'noeta'::regnamespace and proname not like '\_%' order by proname, pronargs
"""
_RELATIONS = r"""
select format('sql noeta.%s: %s', relname, string_agg(attname || ' ' || atttypid::regtype, ', ' order by attnum))
from pg_class c join pg_attribute on attrelid = c.oid and attnum > 0
where relnamespace = 'noeta'::regnamespace and relname not like '\_%' group by relname order by relname
"""


def surface(dsn):
    with psycopg.connect(dsn) as conn:
        sql = [line for query in (_FUNCTIONS, _RELATIONS) for (line,) in conn.execute(query)]
    lines = [*sql, *_python(), *_command("noeta-pg", main), *_routes(dsn), *_variables(), *_package()]
    return "".join(f"{line}\n" for line in lines)


def _python():
    """What a module has in `__all__`, or loads on demand, is public."""
    names = [found.name for found in pkgutil.walk_packages(noeta_pg.__path__, "noeta_pg.")]
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, ["noeta_pg", *(name for name in names if "._" not in name)])
        for name in sorted([*getattr(module, "__all__", ()), *_ON_DEMAND.get(module.__name__, ())])
    }
    described = {}
    for path, value in public.items():
        if described.setdefault(id(value), path) != path:
            yield f"python {path} is {described[id(value)]}"
        elif inspect.isclass(value):
            yield from _class(path, value, public.values())
        else:
            forms = typing.get_overloads(value) or [value] if inspect.isfunction(value) else []
            yield f"python {path}{' or '.join(map(_signature, forms))}"


def _class(path, cls, public):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("noeta_pg")]
    bases = [base.__name__ for base in cls.__bases__ if base is not object and issubclass(cls, Exception)]
    defines_init = cls.__name__ not in _GIVEN and any({"__init__", "__new__"} & vars(base).keys() for base in ours)
    yield f"python {path}{_signature(cls) if defines_init else ''}{f' < {base}' if (base := ', '.join(bases)) else ''}"

    fields = cls._fields if hasattr(cls, "_fields") else vars(cls).get("__dataclass_fields__", ())
    members = {name for base in ours for name in [*vars(base), *inspect.get_annotations(base), *_assigned(base)]}
    listed_elsewhere = {name for base in ours[1:] if base in public for name in vars(base)}
    for name in sorted(name for name in members - set(fields) - listed_elsewhere if not name.startswith("_")):
        member = getattr(cls, name, None)
        yield f"python {path}.{name}{_signature(member) if inspect.isroutine(member) and callable(member) else ''}"


def _assigned(cls):
    """The attributes that a class's methods give to `self`."""
    try:
        source = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    except OSError:
        return []
    stored = [node for node in ast.walk(source) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [node.attr for node in stored if ast.unparse(node.value) == "self"]


def _signature(function):
    """Without annotations, which may be made more exact at any time."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    written = re.sub(r"<.*?>|(?<==)'[^']{60,}'", "…", str(inspect.Signature(parameters)))
    return f"{written} async" if inspect.iscoroutinefunction(function) else written


def _command(path, command):
    words = [
        "/".join(each.opts + each.secondary_opts) if isinstance(each, click.Option) else each.name.upper()
        for each in command.params
    ]
    yield " ".join(["command", path, *words])
    if isinstance(command, click.Group):
        for name in sorted(command.list_commands(None)):
            yield from _command(f"{path} {name}", command.get_command(None, name))


def _routes(dsn):
    description = create_app(dsn, token="any", erasing=True).openapi()
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            names = sorted(each["name"] for each in operation.get("parameters", ()) if each["in"] != "path")
            yield " ".join(["http", method.upper(), path, *names])
    for name, shape in description["components"]["schemas"].items():
        yield f"http {name}: {', '.join(shape['properties'])}"


def _variables():
    source = "".join(path.read_text(encoding="utf-8") for path in Path(noeta_pg.__file__).parent.rglob("*.py"))
    return [f"environment {name}" for name in sorted(set(re.findall(r'"(NOETA_[A-Z_]+)"', source)))]


def _package():
    project = tomllib.loads((RECORD.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    yield from (f"extra {name}" for name in sorted(project["optional-dependencies"]) if name != "dev")
    fixtures = re.findall(r"@pytest.fixture.*\ndef (\w+)", inspect.getsource(pytest_noeta_pg))
    yield from (f"fixture {name}" for name in fixtures)


if __name__ == "__main__":
    with TemporaryServer() as server:
        schema.install(server.dsn)
        RECORD.write_text(surface(server.dsn), encoding="utf-8")
