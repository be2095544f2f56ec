"""Turn Python values into text that Postgres accepts. Everything that is sent goes through here."""

import json
import re
from decimal import Decimal
from typing import Any

from noeta_pg.errors import InvalidArgument

Json = Any

_ESCAPE = re.compile(r"\\(?:\\|(u0000))")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def clean(text: str) -> str:
    """Replace what Postgres cannot hold, NUL and lone surrogates, with U+FFFD."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def dumps(value: Json, what: str = "the value", refusal: type[Exception] = InvalidArgument) -> str:
    """Return JSON text that is fit for jsonb, or raise `refusal`."""
    try:
        text = _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise refusal(f"{what} cannot be stored as JSON: {error}") from None
    if "\\u0000" in text:
        text = _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text)
    return clean(text)


def _as_jsonb_orders(members: dict[str, Json]) -> dict[str, Json]:
    if len(members) < 2:
        return members
    keys = sorted(members)  # By code point, which is also the order of their UTF-8.
    keys.sort(key=len if "".join(keys).isascii() else lambda key: len(key.encode()))
    return {key: members[key] for key in keys}


def _as_jsonb_prints(number: str) -> float | int:
    exact = Decimal(number)
    return int(exact) if "e+" in number and exact.as_tuple().exponent >= 0 else float(number) + 0.0  # type: ignore[operator]


_decode = json.JSONDecoder(object_hook=_as_jsonb_orders, parse_float=_as_jsonb_prints).raw_decode


def stored(value: Json, what: str = "the value") -> Json:
    """Return the value as it would come back from a jsonb column, down to the order of its keys."""
    if value is None or value is True or value is False:
        return value
    return read_as_stored(dumps(value, what), what)


def read_as_stored(text: str, what: str = "the value") -> Json:
    """Return what `stored` would, from the text that `dumps` made of the value."""
    try:
        return _decode(text)[0]
    except RecursionError as error:  # Reading takes a few more frames than writing.
        raise InvalidArgument(f"{what} cannot be stored as JSON: {error}") from None
