"""A shape gives back what it was given, or refuses it."""

import asyncio
import copy
import enum
import functools
import json
import pickle
from collections import OrderedDict, deque
from collections.abc import Awaitable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, NamedTuple, Self, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AliasPath,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    computed_field,
    field_validator,
    model_validator,
)
from typing_extensions import TypedDict

from noeta_pg import InvalidArgument
from noeta_pg._json import dumps, stored
from noeta_pg._types import Shape, TaskId, parameter_shape, plain, result_shape

if TYPE_CHECKING:
    from psycopg import Connection

T = TypeVar("T")
BINARY = bytes(range(256))
DIGITS = "12345678901234567890.10"
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = 1


@dataclass
class Line:
    price: Decimal
    scan: bytes = b""


class Order(BaseModel):
    total: Decimal
    lines: list[Line] = []
    weight: float = 0
    note: Any = None


class RushOrder(Order):
    by: date


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid")
    both: int = Field(alias="Both")
    written: int = Field(0, serialization_alias="Written")
    nested: int = Field(validation_alias=AliasPath("a", 0))

    @computed_field
    def twice(self) -> int:
        return self.both * 2


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime
    total: Decimal
    pair: tuple[int, UUID]
    blob: bytes
    ratio: float = 1.5


class Tree(BaseModel):
    type: bytes
    default: list["Tree"] = []


class Box(BaseModel, Generic[T]):
    held: T


class Hex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    blob: bytes


class Encoded(BaseModel):
    blob: Base64Bytes


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    chip: bytes


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Point(NamedTuple):
    x: Decimal
    tag: bytes


class Row(TypedDict):
    blob: bytes


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    token: str = Field("", exclude=True)


class Doubling(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def double(cls, n):
        return n * 2


class Renaming(BaseModel):
    total: Decimal

    @model_validator(mode="before")
    @classmethod
    def rename(cls, data):
        return {"total": data["amount"]} if "amount" in data else data


@dataclass
class Ticket:
    title: str
    id: UUID = field(default_factory=uuid4)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (bytes, BINARY),
        (Decimal, Decimal(DIGITS)),
        (Decimal, Decimal("1E+3")),
        (UUID, UUID(int=7)),
        (datetime, NOON),
        (datetime, datetime(2026, 3, 1, 12, 0, 0, 1)),  # noqa: DTZ001
        (tuple[date, time, timedelta], (date(2026, 1, 2), time(3, 4), timedelta(days=-400, microseconds=1))),
        (list[float], [float("inf"), float("-inf"), 1e22, 0.1]),
        (int, 10**40),
        (Colour, Colour.RED),
        (Path, Path("a/b")),
        (type(None), None),
        (frozenset[tuple[int, bytes]], frozenset({(1, BINARY), (2, b"")})),
        (dict[int, set[UUID]], {10: {UUID(int=1)}, 9: set()}),
        (dict[bytes, Colour], {BINARY: Colour.RED}),
        (dict[date, Decimal], {date(2026, 1, 2): Decimal("1.10")}),
        (dict[Colour, int], {Colour.RED: 1}),
        (Sequence[bytes], [BINARY]),
        (Iterable[bytes], [BINARY]),
        (deque[bytes], deque([BINARY])),
        (int | bytes | None, 3),
        (bytes | int | None, BINARY),
        (list[str | bytes], ["abcd", b"abcd", BINARY]),
        (set[int] | str, "ab"),
        (Cat | Dog, Dog()),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Cat(chip=BINARY)),
        (Order, Order(total=Decimal(DIGITS), lines=[Line(Decimal("0.10"), BINARY)], weight=float("inf"))),
        (Aliased, Aliased(Both=1, written=2, a=[3])),
        (Strict, Strict(at=NOON, total=Decimal("1.10"), pair=(1, UUID(int=1)), blob=BINARY)),
        (Tree, Tree(type=BINARY, default=[Tree(type=b"\xff")])),
        (Box[bytes], Box[bytes](held=BINARY)),
        (RootModel[list[bytes]], RootModel[list[bytes]]([BINARY])),
        (Hex, Hex(blob=BINARY)),
        (Encoded, Encoded(blob=b"/w==")),
        (Point, Point(Decimal("1.10"), BINARY)),
        (Row, {"blob": BINARY}),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_as_it_went_in(annotation, value):
    shape = Shape(annotation)
    data = shape.dump(value, "it")
    assert data == stored(data)
    for back in (shape.load(data, "it"), shape.load_text(dumps(data), "it")):
        assert (back, type(back)) == (value, type(value))
    assert shape.is_settled(data)


def test_nan_comes_back():
    assert repr(Shape(float).load(Shape(float).dump(float("nan"), "it"), "it")) == "nan"


def test_a_time_in_the_hour_that_repeats_keeps_its_offset():
    late = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    assert Shape(datetime).dump(late, "it") == "2026-10-25T02:30:00+01:00"


def test_text_that_postgres_cannot_hold_is_replaced_as_it_is_without_types():
    assert Shape(dict[str, str]).dump({"a\0": "b\0\ud800"}, "it") == {"a\ufffd": "b\ufffd\ufffd"}


def test_a_set_is_written_in_one_order():
    assert Shape(set[str]).dump(set("hgfedcba"), "it") == plain(set("hgfedcba"), "it") == list("abcdefgh")


def test_a_model_keeps_its_own_json():
    Shape(Tree)
    assert Tree(type=b"oak").model_dump_json() == '{"type":"oak","default":[]}'


def test_a_loaded_value_shares_nothing_with_its_data():
    data = {"total": "1", "note": [1]}
    Shape(Order).load(data, "it").note.append(2)
    assert data["note"] == [1]


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (Order, {"total": 1, "lines": [{"price": "x"}]}, "does not fit Order: lines.0.price: Input should be a valid"),
        (Line, Line("x"), "does not fit Line: price: "),
        (Line, Line(Decimal(1), "text!"), "scan"),
        (list[int], ["x"] * 9, "; and 4 more"),
        (Login, Login(password="hunter2"), "password would come back changed"),
        (Hidden, Hidden(token="hunter2"), "token would come back changed"),
        (Doubling, Doubling(n=1), "n would come back changed"),
        (Order, RushOrder(total=1, by=NOON.date()), "it would come back as Order, not RushOrder"),
        (Order, Order(total=1, note={"at": NOON}), "note.at would come back as str, not datetime"),
        (Order, Order(total=1, note=object()), "cannot be stored as Order"),
        (list[str | Decimal], [Decimal(1)], "0 would come back as str, not Decimal"),
        (dict, {1: 2}, "the key 1 would come back changed"),
        (OrderedDict[str, int], OrderedDict(b=1, a=2), "it would come back changed"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_that_would_not_come_back_is_refused_by_its_field(annotation, value, message):
    with pytest.raises(InvalidArgument, match=r"^the result ") as refusal:
        Shape(annotation).dump(value, "the result")
    assert message in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_number_keeps_its_digits_where_it_becomes_a_decimal():
    text = f'{{"total": {DIGITS}, "lines": [{{"price": 1.10}}, {{"price": 1.1}}], "weight": 1.10, "note": 1.10}}'
    order = Shape(Order).load_text(text, "it")
    assert [str(order.total), *(str(line.price) for line in order.lines)] == [DIGITS, "1.10", "1.1"]
    assert [(each, type(each)) for each in (order.weight, order.note)] == [(1.1, float)] * 2
    assert str(Shape(Renaming).load_text(f'{{"amount": {DIGITS}}}', "it").total) == DIGITS
    assert str(Shape(Annotated[Decimal, Field(decimal_places=2)] | None).load_text(DIGITS, "it")) == DIGITS
    assert (Shape(Order).has_decimal, Shape(Tree).has_decimal) == (True, False)


def test_a_strict_model_keeps_digits_and_stays_strict():
    text = f'{{"at": "2026-03-01T12:00:00Z", "total": {DIGITS}, "pair": [1, "{UUID(int=1)}"], "blob": "/w\\n=="}}'
    loaded = Shape(Strict).load_text(text, "it")
    assert (str(loaded.total), loaded.blob) == (DIGITS, b"\xff")
    with pytest.raises(InvalidArgument, match=r"pair\.0"):
        Shape(Strict).load_text(text.replace("[1,", '["1",'), "it")


def test_data_is_unsettled_until_it_holds_what_a_factory_made():
    shape = Shape(list[Ticket])
    assert not shape.is_settled([{"title": "a"}])
    assert shape.is_settled(shape.dump(shape.load([{"title": "a"}], "it"), "it"))
    assert Shape(Order).is_settled({"total": 1})
    assert Shape(Login).is_settled({"password": "hunter2"})


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def priced(conn: "Connection", order: "Order") -> "list[Line]": ...
def deferred(conn, order: Order) -> Awaitable[list["Line"]]: ...
def started(conn, *orders: Order) -> Coroutine[Any, Any, list[Line]]: ...
def promised(conn, order: Order) -> asyncio.Future[list[Line]]: ...


class Till:
    async def __call__(self, conn: "Connection", order: "Order") -> "list[Line]": ...


@pytest.mark.parametrize(
    "function",
    [
        priced,
        deferred,
        started,
        promised,
        decorated(priced),
        functools.cache(priced),
        functools.partial(decorated(priced)),
        functools.partial(Till.__call__, None),
        Till(),
        Till().__call__,
    ],
)
def test_annotations_are_found_in_any_callable(function):
    assert result_shape(function).annotation == list[Line]
    assert result_shape(function) is result_shape(priced)
    assert parameter_shape(function, 1).annotation is Order


def test_a_class_and_a_method_that_returns_self_give_their_own_shape():
    class Made(BaseModel):
        @classmethod
        def make(cls) -> Self: ...

    class Derived(Made): ...

    assert [result_shape(each).annotation for each in (Line, Made.make, Derived.make)] == [Line, Made, Derived]


def test_an_annotation_that_says_nothing_gives_no_shape():
    def anything(value: Any) -> Any: ...
    def same(value: T) -> T: ...

    for function in (anything, same, lambda value: value, print, max):
        assert result_shape(function) is parameter_shape(function, 0) is parameter_shape(function, 1) is None


def test_an_annotation_that_cannot_be_used_is_named():
    with pytest.raises(TypeError, match="'Connection' of priced is needed at run time"):
        parameter_shape(priced, 0)
    with pytest.raises(TypeError, match="values of type Till cannot be stored"):
        result_shape(Till)


def test_a_value_with_no_annotation_is_written_as_its_shape_would():
    value = {UUID(int=1): (Line(Decimal("1.10"), BINARY), NOON, Colour.RED, BINARY)}
    shape = Shape(dict[UUID, tuple[Line, datetime, Colour, bytes]])
    assert plain(value, "it") == shape.dump(value, "it")
    circle = []
    circle.append(circle)
    for refused in (object(), Till(), {(1, 2): 3}, circle, Login(password="x")):
        with pytest.raises(InvalidArgument, match=r"^the data cannot be stored"):
            plain([refused], "the data")


def test_a_task_id_works_as_a_string(db):
    task_id = TaskId("a", Shape(Order))
    assert db.execute("select %s::text as one, %s as many", [task_id, [task_id]]).fetchone()["one"] == "a"
    assert (json.dumps({task_id: task_id}), repr(task_id), f"{task_id}") == ('{"a": "a"}', "'a'", "a")
    assert pickle.loads(pickle.dumps(task_id)) == "a"
    assert copy.copy(task_id)._shape is copy.deepcopy(task_id)._shape is task_id._shape
