"""The part of a `Shape` that needs Pydantic.

Pydantic's JSON is made for APIs, and may lose things. So a codec works from its own copy of the annotation's core
schema, changed to keep more, and compares what it reads back with what it was given.
"""

import base64
import dataclasses
import json
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel, PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationUnexpectedValue, SchemaSerializer, SchemaValidator, core_schema

from noeta_pg._json import Json, clean
from noeta_pg.errors import InvalidArgument

_MAX_ERRORS_SHOWN = 5
_CONSTANT_FACTORIES = (None, list, dict, set, frozenset, tuple)
# The members of a schema that hold a user's data, and no schemas.
_NOT_SCHEMAS = {"default", "metadata", "config", "expected", "members", "custom_error_context"}
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}

_Path = tuple[Any, ...]


class Codec:
    def __init__(self, annotation: Any) -> None:
        self.name = annotation.__name__ if isinstance(annotation, type) else annotation
        self.has_decimal = self.has_factory = self.has_validator = False
        try:
            self._adapter = TypeAdapter[Any](annotation)
            self._adapter.rebuild()
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            reason = error.message.partition(" Set `arbitrary_types_allowed")[0]
            raise TypeError(f"values of type {self.name} cannot be stored: {reason}") from None
        schema = self._changed(self._adapter.core_schema, own_bytes=False)
        # Otherwise each model's own validator and serializer would stand in for its changed schema.
        self._reader = SchemaValidator(schema, _use_prebuilt=False)
        self._writer = SchemaSerializer(schema, {"ser_json_inf_nan": "constants"}, _use_prebuilt=False)

    def check(self, value: Any, what: str) -> Any:
        try:
            return self._adapter.validate_python(value, by_alias=True, by_name=True)
        except ValidationError as error:
            raise self._misfit(error, what) from None

    def write(self, value: Any, what: str) -> Json:
        try:
            return _finite(self._writer.to_python(value, mode="json", by_alias=True, round_trip=True, warnings=False))
        except ValidationError as error:  # The members of an iterator are checked as they are drawn.
            raise self._misfit(error, what) from None
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidArgument(f"{what} cannot be stored as {self.name}: {error}") from None

    def read(self, json_text: str, what: str) -> Any:
        try:
            return self._reader.validate_json(json_text, by_alias=True, by_name=True)
        except ValidationError as error:
            raise self._misfit(error, what) from None

    def quote_decimals(self, json_text: str) -> str:
        """Turn the numbers that are read as decimals into strings, since Pydantic's parser makes floats of them."""
        data = json.loads(json_text, parse_float=_Number)
        with suppress(ValidationError):  # `read` reports it.
            self._reader.validate_python(data, strict=False, by_alias=True, by_name=True)
        return json.dumps(_quoted(data))

    def require_same(self, given: Any, back: Any, what: str) -> None:
        for path, was, becomes in _differences(given, back, ()):
            change = "changed" if type(was) is type(becomes) else f"as {_class(becomes)}, not {_class(was)}"
            raise InvalidArgument(
                f"{what} cannot be stored as {self.name}: {_dotted(path) or 'it'} would come back {change}"
            )

    def _misfit(self, error: ValidationError, what: str) -> InvalidArgument:
        """The values are left out: they may be large, or secret."""
        found = [": ".join(filter(None, [_dotted(each["loc"]), each["msg"]])) for each in error.errors()]
        if len(found) > _MAX_ERRORS_SHOWN:
            found[_MAX_ERRORS_SHOWN:] = [f"and {len(found) - _MAX_ERRORS_SHOWN} more"]
        return InvalidArgument(f"{what} does not fit {self.name}: {'; '.join(found)}")

    def _changed(self, node: Any, own_bytes: bool) -> Any:
        """Copy a schema. `own_bytes` is whether the user has said how the bytes in this part are written."""
        if type(node) in (list, tuple):
            return type(node)(self._changed(each, own_bytes) for each in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(kind := node.get("type"), str):  # Schemas by name, such as a model's fields.
            return {name: self._changed(each, own_bytes) for name, each in node.items()}

        if "config" in node:
            own_bytes = "val_json_bytes" in node["config"]
        own_writer = node.get("serialization", {}).get("type") == "function-plain"
        own_bytes = own_bytes or own_writer
        node = {key: each if key in _NOT_SCHEMAS else self._changed(each, own_bytes) for key, each in node.items()}

        self.has_decimal |= kind == "decimal"
        self.has_factory |= node.get("default_factory") not in _CONSTANT_FACTORIES
        self.has_validator |= kind.startswith("function-") or bool(node.get("post_init") or node.get("custom_init"))
        if "config" in node:
            node["config"] = {**node["config"], "ser_json_inf_nan": "constants", "polymorphic_serialization": False}
        if kind in ("model-field", "dataclass-field", "typed-dict-field"):  # Write the name that is read.
            node.pop("serialization_alias", None)
            if isinstance(node.get("validation_alias"), str):
                node["serialization_alias"] = node["validation_alias"]
        elif kind == "dict" and node.get("keys_schema", {}).get("type") in ("enum", "literal"):
            node["keys_schema"] = _spelled(node["keys_schema"])
        elif kind == "union" and any(_kind(each) == "str" for each in node["choices"]):
            node["choices"] = [_unlike_text(each) for each in node["choices"]]
        elif kind == "generator":
            node["type"] = "list"
            node.setdefault("serialization", core_schema.wrap_serializer_function_ser_schema(_listed))
        elif kind in ("set", "frozenset"):
            node.setdefault("serialization", core_schema.wrap_serializer_function_ser_schema(_sorted))
        elif kind == "bytes" and not own_bytes:
            writer = core_schema.plain_serializer_function_ser_schema(_to_base64)
            ref = node.pop("ref", None)
            return core_schema.no_info_before_validator_function(_from_base64, node, ref=ref, serialization=writer)
        return node


class _Number(float):
    """A JSON number. Pydantic makes a Decimal of a float's `str`, so a call of that shows that it is one."""

    digits: str
    is_decimal = False

    def __new__(cls, digits: str) -> Self:
        self = super().__new__(cls, digits)
        self.digits = digits
        return self

    def __str__(self) -> str:
        self.is_decimal = True
        return self.digits


def _quoted(data: Json) -> Json:
    return _with_floats(data, lambda number: number.digits if getattr(number, "is_decimal", False) else number)


def _finite(data: Json) -> Json:
    return _with_floats(data, lambda number: number if math.isfinite(number) else _NOT_FINITE[repr(float(number))])


def _with_floats(data: Json, change: Callable[[Any], Json]) -> Json:
    if isinstance(data, dict):
        return {key: _with_floats(member, change) for key, member in data.items()}
    if isinstance(data, list):
        return [_with_floats(member, change) for member in data]
    return change(data) if isinstance(data, float) else data


def _to_base64(value: Any) -> str:
    if not isinstance(value, bytes | bytearray):
        raise PydanticSerializationUnexpectedValue("expected bytes")  # A union then tries its next member.
    return base64.b64encode(value).decode()


def _from_base64(data: Any) -> Any:
    if not isinstance(data, str):
        return data
    try:  # Postgres's `encode` breaks lines.
        return base64.b64decode("".join(data.split()).replace("-", "+").replace("_", "/"), validate=True)
    except ValueError:
        raise ValueError("bytes must be written in base64") from None


def _kind(choice: Any) -> Any:
    return (choice[0] if isinstance(choice, tuple) else choice)["type"]  # It may have a label.


def _unlike_text(choice: Any) -> Any:
    """In `str | bytes` a string is text, so bytes are written as {"base64": …}."""
    if isinstance(choice, tuple) or choice.get("function", {}).get("function") is not _from_base64:
        return choice
    writer = core_schema.plain_serializer_function_ser_schema(lambda value: {"base64": _to_base64(value)})
    return core_schema.no_info_before_validator_function(_from_tagged, choice["schema"], serialization=writer)


def _from_tagged(data: Any) -> Any:
    if not isinstance(data, dict) or list(data) != ["base64"]:
        raise ValueError('bytes must be written as {"base64": …}')
    return _from_base64(data["base64"])


def _spelled(keys: Any) -> Any:
    """A JSON key is a string, and Pydantic does not look for a choice of another type in it."""
    choices = {str(getattr(each, "value", each)): each for each in keys.get("members") or keys["expected"]}
    return core_schema.no_info_before_validator_function(lambda key: choices.get(key, key), keys)


def _listed(value: Any, write: Callable[[Any], Json]) -> Json:
    return write(list(value))


def _sorted(value: Any, write: Callable[[Any], Json]) -> Json:
    """A set's own order differs from one process to the next."""
    return sorted(write(value), key=repr)


def _differences(given: Any, back: Any, path: _Path) -> Iterator[tuple[_Path, Any, Any]]:
    """Unlike `==`, this says where, finds NaN equal to itself, and allows what JSON does to an untyped value."""
    if (fields := _fields(given)) is not None:
        if _class_of(given) is _class_of(back):
            yield from _differences(fields, _fields(back), path)
        else:
            yield path, given, back
    elif isinstance(given, Mapping) and isinstance(back, Mapping):
        keys = [clean(key) if type(key) is str else key for key in given]
        if len(keys) != len(back) or (isinstance(back, OrderedDict) and keys != list(back)):
            yield path, given, back
        for key, member in zip(keys, given.values(), strict=True):
            if key in back:
                yield from _differences(member, back[key], (*path, key))
            else:
                yield (*path, f"the key {key!r}"), key, key
    elif isinstance(given, list | tuple | deque) and isinstance(back, list | tuple | deque) and len(given) == len(back):
        for place, pair in enumerate(zip(given, back, strict=True)):
            yield from _differences(*pair, (*path, place))
    elif not _is_same(given, back):
        yield path, given, back


def _is_same(given: Any, back: Any) -> bool:
    if isinstance(given, datetime | time) and isinstance(back, datetime | time):
        return given.isoformat() == back.isoformat()  # In the hour that repeats, no two zones' times are equal.
    if isinstance(given, float | Decimal) and type(given) is type(back) and str(given) == str(back):
        return True
    if isinstance(given, Iterator):  # Writing has used it up.
        return True
    return bool(given == back or (isinstance(given, str) and clean(given) == back))


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, BaseModel):
        return {name: vars(value).get(name) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return None


def _class_of(value: Any) -> Any:
    """A generic model's class is the same whatever its parameters."""
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _class(value: Any) -> str:
    return type(value).__name__


def _dotted(path: _Path) -> str:
    return ".".join(map(str, path))
