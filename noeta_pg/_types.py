"""Values to and from JSON data, by their annotations. Pydantic is imported when the first `Shape` is made."""

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

from noeta_pg._json import Json, dumps, stored
from noeta_pg.errors import InvalidArgument

R = TypeVar("R", covariant=True)

_SAYS_NOTHING = (inspect.Signature.empty, Any, object, typing.NoReturn, typing.Never)


def require_pydantic() -> None:
    if find_spec("pydantic") is None:
        raise ImportError("Types need an extra: install noeta-pg[typed]")


class Shape:
    """How the values of one annotation are stored. `what` names the value in an InvalidArgument."""

    def __init__(self, annotation: Any) -> None:
        require_pydantic()
        from noeta_pg._codec import Codec

        self.annotation = annotation
        self._codec = Codec(annotation)
        self.has_decimal = self._codec.has_decimal

    def __repr__(self) -> str:
        return f"Shape({self._codec.name})"

    def dump(self, value: Any, what: str) -> Json:
        """Return data as jsonb would give it back. A value that `load` would not make of it again is refused."""
        value = self._codec.check(value, what)
        data = stored(self._codec.write(value, what), what)
        self._codec.require_same(value, self.load(data, what), what)
        return data

    def load(self, data: Json, what: str) -> Any:
        """Return a value that shares nothing with `data`."""
        return self._codec.read(dumps(data, what), what)

    def load_text(self, json_text: str, what: str) -> Any:
        """As `load`, but a number that becomes a Decimal keeps its digits."""
        if self.has_decimal:
            json_text = self._codec.quote_decimals(json_text)
        return self._codec.read(json_text, what)

    def is_settled(self, data: Json, what: str = "the input") -> bool:
        """Whether every `load` gives the same value. If not, as when a `default_factory` runs, log a `dump` of one."""
        if not (self._codec.has_factory or self._codec.has_validator):
            return True
        try:
            value = self.load(data, what)
        except InvalidArgument:  # It may yet fit with all its digits. If not, the caller's own load says so.
            return False
        try:
            return bool(self.dump(value, what) == data)
        except InvalidArgument:  # It can be read but not written, as a secret can.
            if self._codec.has_factory:
                raise
            return True


class TaskId(str, Generic[R]):
    """The id of a typed workflow's task, which knows the type of its result. It is pickled as a plain string."""

    _shape: Shape | None

    def __new__(cls, task_id: str, shape: Shape | None = None) -> Self:
        self = super().__new__(cls, task_id)
        self._shape = shape
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)  # Whoever reads it may have none of the workflow's code.

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self


def shape_of(annotation: Any) -> Shape | None:
    """Return None if the annotation allows anything. Raise TypeError if its values cannot be stored."""
    if isinstance(annotation, TypeVar) or any(annotation is each for each in _SAYS_NOTHING):
        return None
    try:
        hash(annotation)
    except TypeError:
        return Shape(annotation)
    return _shape(annotation, repr(annotation))


@functools.lru_cache(maxsize=1024)
def _shape(annotation: Any, _spelling: str) -> Shape:
    """The spelling tells apart unions that differ in their order, which compare equal."""
    return Shape(annotation)


_results = WeakKeyDictionary[Callable[..., Any], Shape | None]()


def result_shape(function: Callable[..., Any]) -> Shape | None:
    """Return the shape of what a call gives, once it has been awaited."""
    inner, owner = _innermost(function)
    if isinstance(inner, type):
        return shape_of(inner)
    if not inspect.isfunction(inner):
        return None
    with suppress(KeyError):
        return _results[inner]
    annotation = _resolved(_signature(inner).return_annotation, inner)
    while _is_awaitable(typing.get_origin(annotation) or annotation):
        annotation = (typing.get_args(annotation) or [Any])[-1]
    if annotation is Self:  # Not cached, since it depends on the owner.
        return None if owner is None else shape_of(owner if isinstance(owner, type) else type(owner))
    shape = _results[inner] = shape_of(annotation)
    return shape


def parameter_shape(function: Callable[..., Any], index: int) -> Shape | None:
    """Return the shape of a call's positional argument, counted from 0."""
    try:
        parameters = _signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return None
    for place, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL or (place == index and parameter.kind < parameter.KEYWORD_ONLY):
            return shape_of(_resolved(parameter.annotation, _innermost(function)[0]))
    return None


def plain(value: Any, what: str, *, sets: bool = True) -> Json:
    """Return JSON data for a value that has no annotation, as the shapes of its parts' classes would write it."""
    try:
        return _plain(value, what, sets)
    except RecursionError:
        raise InvalidArgument(f"{what} cannot be stored as JSON: it holds itself, or is nested too deeply") from None


def _plain(value: Any, what: str, sets: bool) -> Json:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {_plain_key(key, what): _plain(member, what, sets) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member, what, sets) for member in value]
    if isinstance(value, set | frozenset) and sets:
        return sorted((_plain(member, what, sets) for member in value), key=repr)
    shape = None
    if not isinstance(value, float | set | frozenset | Iterator):
        try:
            shape = shape_of(type(value))
        except TypeError:
            pass
        except ImportError as error:
            message = f"{what} cannot be stored as JSON: it holds a {type(value).__name__}. {error}"
            raise InvalidArgument(message) from None
    if shape is None:
        dumps(value, what)  # It refuses all but a finite float, in the words that it has for any value.
        return value
    return shape.dump(value, what)


def _plain_key(key: Any, what: str) -> Json:
    if isinstance(data := _plain(key, what, sets=False), list | dict):
        raise InvalidArgument(f"{what} cannot be stored as JSON: a {type(key).__name__} cannot be a key")
    return data


def _innermost(function: Any) -> tuple[Any, Any]:
    """Return the function or class that has a callable's annotations, and the object that it is bound to."""
    owner = None
    while not isinstance(function, type):
        if isinstance(function, functools.partial):
            function = function.func
        elif inspect.ismethod(function):
            function, owner = function.__func__, function.__self__
        elif (wrapped := inspect.unwrap(function)) is not function:
            function = wrapped
        elif inspect.isfunction(call := inspect.getattr_static(type(function), "__call__", None)):
            function, owner = call, function
        else:
            break
    return function, owner


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # By default it fails on a name that only the type checker knows.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _resolved(annotation: Any, function: Any) -> Any:
    """Evaluate the strings in one annotation. The function's other annotations may not be fit for that."""
    if annotation is inspect.Signature.empty:
        return annotation
    module = sys.modules.get(getattr(function, "__module__", ""))
    outer = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    inner = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    if cells := getattr(function, "__closure__", None):
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # It has no value yet.
                inner[name] = cell.cell_contents
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, outer, inner, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError) as error:
        raise TypeError(
            f"the annotation {annotation!r} of {getattr(function, '__qualname__', function)} is needed at run time, "
            f"but {error}. Define or import it at the top of the module, outside `if TYPE_CHECKING`"
        ) from None


def _is_awaitable(origin: Any) -> bool:
    return origin in (Awaitable, Coroutine) or (isinstance(origin, type) and issubclass(origin, Awaitable))
