"""Every refusal as `{"error": {"code", "message"}}`."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import psycopg
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from psycopg.errors import ReadOnlySqlTransaction
from starlette.exceptions import HTTPException

from noeta_pg import _json
from noeta_pg.console._shapes import Refusal
from noeta_pg.errors import KernelError, SchemaError, WaitTimeout

_STATUS = {"NT001": 404, "22023": 422, "54000": 413, "42501": 403}


def refusal(
    status: int, message: str, code: str | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    error = {"code": code or f"http_{status}", "message": _json.clean(message)}
    return JSONResponse({"error": error}, status, headers)


async def _kernel(_: Request, error: KernelError) -> JSONResponse:
    return refusal(_STATUS.get(error.sqlstate, 409), str(error), error.sqlstate)


async def _http(_: Request, error: HTTPException) -> JSONResponse:
    return refusal(error.status_code, error.detail or HTTPStatus(error.status_code).phrase, headers=error.headers)


async def _malformed(_: Request, error: RequestValidationError) -> JSONResponse:
    if isinstance(error.body, bytes):
        return refusal(415, "Send the body as JSON, with `Content-Type: application/json`.")
    if (first := error.errors()[0])["type"] == "json_invalid":
        cause = f"{first['ctx']['error'].removesuffix(' at')}, at character {first['loc'][1] + 1}"
        return refusal(422, f"The body is not valid JSON: {cause}", "22023")
    problems = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]]
    return refusal(422, "; ".join(problems), "22023")


async def _no_reply(_: Request, error: WaitTimeout) -> JSONResponse:
    return refusal(504, str(error))


async def _unavailable(_: Request, error: Exception) -> JSONResponse:
    causes: dict[type[Exception], str] = {
        SchemaError: str(error),
        ReadOnlySqlTransaction: "The database takes no writes: it is a replica, or is failing over.",
        TimeoutError: "The database did not answer in time. Another transaction may have locked the task.",
    }
    return refusal(503, causes.get(type(error), "The database cannot be reached."), headers={"Retry-After": "1"})


HANDLERS: dict[Any, Any] = {
    KernelError: _kernel,
    WaitTimeout: _no_reply,
    HTTPException: _http,
    RequestValidationError: _malformed,
    **dict.fromkeys([psycopg.OperationalError, ReadOnlySqlTransaction, SchemaError, TimeoutError], _unavailable),
}
DESCRIBED: dict[Any, Any] = {
    "4XX": {"model": Refusal, "description": "Refused; nothing has changed."},
    503: {"model": Refusal, "description": "The database did not answer; a write may or may not have been made."},
}
