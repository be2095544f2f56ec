"""The client's logic does no I/O. A plan yields queries and is sent their rows; each client runs plans its own way."""

import functools
import inspect
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg import errors

from noeta_pg._names import padding_in
from noeta_pg.errors import SchemaError, _refusal

T = TypeVar("T")
Row = dict[str, Any]


class Query(NamedTuple):
    sql: str
    arguments: Sequence[Any] | Mapping[str, Any]
    #: For a call of a function, whose plan is the same for all arguments. It applies on the client's own connections.
    prepare: bool = False


Plan = Generator[Query, list[Row], T]


def explained(error: psycopg.Error, conn: psycopg.BaseConnection[Any]) -> Exception:
    """Return our own exception for a database error, if there is one, or else the error."""
    message = noting_padding(error.diag.message_primary or "")
    if isinstance(
        error, errors.InvalidSchemaName | errors.UndefinedTable | errors.UndefinedFunction | errors.UndefinedColumn
    ):
        return SchemaError(
            f'Schema noeta is not installed in database "{conn.info.dbname}", or is out of date. '
            "Run `noeta-pg install`."
        )
    hint = error.diag.message_hint
    return _refusal(error.sqlstate, f"{message}. {hint}" if hint else message) or error


def noting_padding(message: str) -> str:
    """Add the likely cause to the message for an id that was not found, since it does not show in print."""
    missed = re.fullmatch(r"task (?:(.*): no such task|.*?: no open request (.*))", message, re.DOTALL)
    padding = missed and padding_in(missed[1] or missed[2])
    return f"{message}. {padding}" if padding else message


def document(method: Callable[..., Any], plan: Callable[..., Any]) -> None:
    """Make `help` show a method with the name, text and arguments of the plan that it runs."""
    functools.update_wrapper(method, plan, assigned=("__name__", "__qualname__", "__doc__"))
    signature = inspect.signature(plan)
    method.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *signature.parameters.values()],
        return_annotation=signature.return_annotation.__args__[-1],
    )
