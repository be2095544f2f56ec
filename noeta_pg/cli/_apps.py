"""Find the user's App, given as `path/to/file.py` or `a.module`, with an optional `:name`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

import click

from noeta_pg._app import App
from noeta_pg.cli._terminal import plain


def load_app(target: str) -> App:
    source, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        source, name = target, ""
    members = vars(_load(source))
    apps = {key: value for key, value in members.items() if isinstance(value, App)}

    if not name and len(set(apps.values())) == 1:
        return next(iter(apps.values()))
    if (name or "app") in apps:
        return apps[name or "app"]
    if not apps:
        raise click.ClickException(f"{source} has no App. Add `app = noeta_pg.App()`, and register workflows on it.")
    raise click.ClickException(f"Name one of the apps in {source}: {', '.join(f'{source}:{key}' for key in apps)}")


def _load(source: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    is_file = source.endswith(".py") or "/" in source
    if is_file and not Path(source).is_file():
        raise click.ClickException(f"There is no file {source}")
    if not is_file and not all(source.split(".")):
        raise click.ClickException(f"{source!r} is neither a file, such as shop/flows.py, nor a module, as shop.flows")
    try:
        return _load_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except Exception as error:
        if not is_file and isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise click.ClickException(f"There is no module {source}") from None
        raise click.ClickException(plain(f"Cannot load {source}:\n{_in_their_code(error)}")) from None


def _load_file(path: Path) -> ModuleType:
    """Import it under its own name, with its neighbours importable, as `python file.py` would have them."""
    sys.path.insert(0, str(path.parent))
    taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
    spec = importlib.util.spec_from_file_location(f"_app_{path.stem}" if taken else path.stem, path)
    if not (spec and spec.loader):
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _in_their_code(error: Exception) -> str:
    ours = (str(Path(__file__).parents[1]) + "/", str(Path(importlib.__file__).parent), "<frozen")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join(traceback.format_list(frames[-3:]) + traceback.format_exception_only(error)).rstrip()
