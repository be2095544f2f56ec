"""Tells apart calls that have the same name, so that none is handed the result of another.

A call's digest has three parts, each covering more than the last: the data among its arguments; its function, and the
data that this carries; and the other objects. So a client whose state changes hides no swap of the data beside it.
"""

import contextlib
import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import itertools
import json
import marshal
import pathlib
import types
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_SCALARS = (str, int, float, types.NoneType)
_PRINTABLE = (bytes, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, enum.Enum, pathlib.PurePath)
_VALUES = (*_PRINTABLE, uuid.UUID, range)
_STEADY = (*_SCALARS, *_VALUES)
_DATA = (*_STEADY, dict, list, tuple, set, frozenset, types.FunctionType, type)
_are_plain = frozenset((*_SCALARS, bool)).issuperset
_new_hash = hashlib.blake2b(digest_size=6).copy

# In this version of marshal's format, equal scalars have equal bytes, whichever of them are one object.
_NO_REFERENCES = 2
_SAMPLE = 32
# How far into the public attributes of an object that is no plain data. A client's may lead to all of a program.
_DEPTH = 3


def _as_data(value: Any, depth: int = _DEPTH) -> Any:
    """What is the same in every process. Nothing is asked of an object that might make it do I/O."""
    kind = type(value)
    if issubclass(kind, _VALUES):
        return repr(value)
    if issubclass(kind, set | frozenset):
        return sorted(map(_encode, value))
    if issubclass(kind, types.FunctionType | type):
        return value.__qualname__
    if dataclasses.is_dataclass(kind):
        return [getattr(value, field.name, None) for field in dataclasses.fields(kind) if field.compare]
    attributes = vars(value) if kind.__dictoffset__ and not issubclass(kind, types.ModuleType) else {}
    if hasattr(kind, "model_fields"):
        return attributes
    attributes = attributes | _slots(value)
    return {name: _within(each, depth - 1) for name, each in attributes.items() if not name.startswith("_")}


def _within(value: Any, depth: int) -> Any:
    """A part of an object, as JSON data, with a bound on its depth and breadth."""
    kind = type(value)
    if _are_plain((kind,)):
        return value
    if depth <= 0 and not issubclass(kind, _VALUES):
        return None
    if kind is dict:
        return [[_within(key, 0), _within(each, depth - 1)] for key, each in itertools.islice(value.items(), _SAMPLE)]
    if kind in (list, tuple):
        return [_within(each, depth - 1) for each in value[:_SAMPLE]]
    return _as_data(value, depth)


def _with_any_keys(value: Any) -> Any:
    """JSON's keys are strings, and its encoder can sort no others."""
    if isinstance(value, dict):
        return sorted(([_encode(key), _with_any_keys(each)] for key, each in value.items()), key=lambda pair: pair[0])
    return [_with_any_keys(each) for each in value] if isinstance(value, list | tuple) else value


def _slots(value: Any) -> dict[str, Any]:
    found = {}
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


_encode = json.JSONEncoder(default=_as_data, sort_keys=True).encode


def _hash(value: Any) -> str:
    hashed = _new_hash()
    try:
        try:
            hashed.update(marshal.dumps(value, _NO_REFERENCES) if type(value) in _SCALARS else _encode(value).encode())
        except TypeError:
            hashed.update(_encode(_with_any_keys(value)).encode())
    except Exception:  # It refers to itself.
        return ""
    return hashed.hexdigest()


_hash_of_name = functools.lru_cache(1024)(_hash)


def _unwrapped(
    args: tuple[Any, ...], kwargs: Mapping[str, Any], function: Any
) -> tuple[tuple[Any, ...], Mapping[str, Any], Any]:
    while isinstance(function, functools.partial):
        args, kwargs, function = (*function.args, *args), {**function.keywords, **kwargs}, function.func
    return args, kwargs, function


def digest_of(args: tuple[Any, ...], kwargs: Mapping[str, Any], function: Any = None) -> str:
    if type(function) is not types.FunctionType:
        args, kwargs, function = _unwrapped(args, kwargs, function)
    given, mark = "", ":"
    objects: list[Any] = []
    if _are_plain(map(type, args)) and (not kwargs or _are_plain(map(type, kwargs.values()))):
        if args or kwargs:
            hashed = _new_hash()
            hashed.update(marshal.dumps([args, sorted(kwargs.items())] if kwargs else args, _NO_REFERENCES))
            given = hashed.hexdigest()
    else:
        values = [*args, *(kwargs[name] for name in sorted(kwargs))]
        given = _hash(" ".join([*sorted(kwargs), *_hashes_of_data(values, objects)]))
        # A step may change a list that it is given, and no replay does. "~" marks a digest that may differ for that.
        mark = ":" if all(map(_is_steady, values)) else "~"

    if function is None:
        whole = ""
    elif type(function) is types.FunctionType and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    ):
        whole = given + _hash_of_name(_name(function))
    else:
        whole = _hash(" ".join([given, _name(function), *_hashes_of_data(map(_sample, _carried(function)), objects)]))
    if objects:
        return f"{given}{mark}{whole}/{_hash(' '.join([given, whole, *map(_hash, objects)]))}"
    return given + mark + whole


def _hashes_of_data(values: Iterable[Any], objects: list[Any]) -> Iterator[str]:
    """One each, so that a value with no hash hides no other. What is no data goes into `objects`."""
    for value in values:
        kind = type(value)
        if issubclass(kind, _DATA) or dataclasses.is_dataclass(kind) or hasattr(kind, "model_fields"):
            yield _hash(value)
        else:
            objects.append(value)


def _sample(carried: Any) -> Any:
    """The ends of a long collection. Each of a loop's calls may carry all that the loop goes through."""
    if type(carried) not in (list, tuple, dict) or len(carried) <= 2 * _SAMPLE:
        return carried
    members = carried.items() if type(carried) is dict else carried
    return [len(carried), *itertools.islice(members, _SAMPLE), *itertools.islice(reversed(members), _SAMPLE)]


def objects_of(args: tuple[Any, ...], kwargs: Mapping[str, Any], function: Any) -> tuple[Any, ...]:
    """What a call's digest is made from."""
    if type(function) is types.FunctionType:
        return (_name(function), *args, *kwargs, *kwargs.values(), *_carried(function))
    args, kwargs, function = _unwrapped(args, kwargs, function)
    return (_name(function), *args, *kwargs, *kwargs.values(), *_carried(function))


def are_alike(these: tuple[Any, ...], those: tuple[Any, ...]) -> bool:
    """Whether two calls share an object that steps may change, and differ in nothing: then they cannot be swapped."""
    if len(these) != len(those) or all(map(_is_steady, these)):
        return False
    return all(a is b or (_is_steady(a) and _is_steady(b) and a == b) for a, b in zip(these, those, strict=True))


def _is_steady(value: Any) -> bool:
    return issubclass(type(value), _STEADY)


def _name(function: Any) -> str:
    if type(function) is types.FunctionType:
        if function.__name__ != "<lambda>":
            return function.__qualname__
        code = function.__code__  # A lambda has no name, but what it mentions.
        return repr((code.co_names, code.co_freevars, [each for each in code.co_consts if type(each) in _SCALARS]))
    named = isinstance(function, types.MethodType | types.BuiltinFunctionType | type)
    return str(getattr(function if named else type(function), "__qualname__", ""))


def _carried(function: Any) -> list[Any]:
    if not isinstance(function, types.FunctionType):
        if isinstance(function, (types.MethodType, types.BuiltinMethodType)):
            return [] if isinstance(function.__self__, types.ModuleType) else [function.__self__]
        return [] if function is None or isinstance(function, type) else [function]
    carried = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        try:  # noqa: SIM105
            carried.append(cell.cell_contents)
        except ValueError:  # The variable has no value yet.
            pass
    return carried


def _parts(digest: str) -> tuple[str, str, str]:
    given, _, rest = digest.replace("~", ":").partition(":")
    whole, _, objects = rest.partition("/")
    return given, whole, objects


def data_in(digest: str) -> str:
    """The part that covers only the data among the arguments."""
    return _parts(digest)[0]


class Swaps:
    """Changed arguments fit the log. Those that have changed into another recorded call's do not.

    What a function carries often changes for no reason of the call's, so it counts only if calls have changed places.
    """

    def __init__(self, records: Iterable[Mapping[str, Any]]) -> None:
        # Each maps a call's method, its name and a part of a digest to the numbers of operations.
        self._recorded: defaultdict[tuple[str, str, str], set[int]] = defaultdict(set)
        self._vacated: dict[tuple[str, str, str], int] = {}
        self._taken: dict[tuple[str, str, str], int] = {}
        for record in records:
            self._recorded[record["on"], record["name"], _parts(record["digest"])[0]].add(record["op"])

    def changed(self, record: Mapping[str, Any], digest: str) -> int | None:
        """Note that a recorded call now has another digest. Return the number of the call that it is mixed up with."""
        number, call = record["op"], (record["on"], record["name"])
        for was, now in zip(_parts(record["digest"]), _parts(digest), strict=True):
            if was == now:
                continue
            others = self._recorded.get((*call, now), set()) if now else set()
            if number not in others and (found := [other for other in others if ":" in digest or other > number]):
                return min(found)
            for other in (self._vacated.get((*call, now)), self._taken.get((*call, was))):
                if other not in (None, number):
                    return other
            if was and now:
                self._vacated[*call, was] = self._taken[*call, now] = number
        return None

    def displaced(self, on: str, name: str, digest: str) -> int | None:
        """The number of the recorded call that had the digest of this new one, if another has had its result."""
        return next(
            (self._vacated[on, name, part] for part in _parts(digest) if (on, name, part) in self._vacated), None
        )
