"""The pytest plugin. It stands outside the package so that a pytest run which never uses it imports no psycopg."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from noeta_pg import App
    from noeta_pg.testing import Sandbox


@pytest.fixture
def noeta(monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[..., "Sandbox"]]:
    """`noeta(app)` returns a `noeta_pg.testing.Sandbox` that lasts for the test, and points NOETA_DSN at it."""
    from noeta_pg import NoetaError
    from noeta_pg.testing import Sandbox

    with ExitStack() as sandboxes:

        def open_sandbox(app: "App", **options: Any) -> Sandbox:
            __tracebackhide__ = True
            try:
                sandbox = sandboxes.enter_context(Sandbox(app, **options))
            except NoetaError as error:  # pytest would print our frames' arguments, and a DSN may hold a password.
                raise error.with_traceback(None) from None
            monkeypatch.setenv("NOETA_DSN", sandbox.dsn)
            return sandbox

        yield open_sandbox
