"""What someone typed and chose, as filters of `noeta.find`."""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from noeta_pg import _json
from noeta_pg._json import Json
from noeta_pg.client import _filters, _reads
from noeta_pg.client._plan import Plan
from noeta_pg.console._lists._form import Form

_MOST_TERMS = 8
_MOST_ALTERNATIVES = 16
_NAMES = ("kind", "queue", "tenant")

_QUOTES = "\"'\u201c\u201d\u201e\u2018\u2019`"
_QUOTED = r"""\"(?:[^"\\]|\\.)*"|'[^']*'|[\u201c\u201e][^\u201c\u201d]*[\u201c\u201d]|\u2018[^\u2019]*\u2019|`[^`]*`"""
_KEY = rf"(?:{_QUOTED}|[^\s=:,]+)\s*(?:==?|:)"
# A value that has no quotes runs up to the next key.
_TERM = re.compile(rf"(?<![^\s,])(?P<key>{_KEY})\s*(?P<value>{_QUOTED}|.+?(?=[\s,]+{_KEY}|$))", re.DOTALL)

#: The ids that meet any of a search's alternatives: for each, up to a number of the most recently active.
MATCHING = "select distinct f.task_id from unnest(%s::jsonb[]) filters, noeta.find(filters, null, %s::bigint) f"


@dataclass
class Search:
    #: A task matches if it meets any one of these.
    alternatives: list[dict[str, Any]] = field(default_factory=list)
    #: Each label that was understood, with the values that it may have.
    labels: dict[str, list[Json]] = field(default_factory=dict)
    #: The terms that look like labels, but which no task has.
    unknown: list[str] = field(default_factory=list)

    @property
    def as_json(self) -> list[str | None]:
        return [_filters.as_json(filters) for filters in self.alternatives]

    @property
    def understood(self) -> dict[str, Any]:
        """How the words were read, for the page to say."""
        since = self.alternatives[0].get("since") if self.alternatives else None
        return {"labels": self.labels, "unknown": self.unknown, "since": since and since.isoformat()}


def search(form: Form, filters: dict[str, Any]) -> Plan[Search]:
    """Add the search box, the kind, the queue and the tenant to these filters. If a field is bad, nothing matches."""
    filters = {**filters, **{name: form.name(name) for name in _NAMES}}
    typed = form.text("search") or ""
    bare = _unwrapped(typed)
    terms, words = list(_TERM.finditer(bare)), [_TERM.sub(" ", bare).strip(" ,")]
    if len(terms) > _MOST_TERMS:
        form.problems["search"] = f"Give at most {_MOST_TERMS} labels."
    if form.problems:
        return Search()

    found, narrowed = Search(), dict(filters)
    for term in terms:
        key, value = unquoted(term["key"].rstrip("=:").strip()), term["value"].strip(" ,")
        labels, rest = yield from _labels_meant(key, value)
        for name, each in labels:
            found.labels.setdefault(name, []).append(each)
        if labels:
            words.append(rest)
        elif key.lower() in _NAMES and not narrowed[key.lower()] and unquoted(value):
            narrowed[key.lower()] = unquoted(value)
        else:
            found.unknown.append(term[0])

    as_text = filters | {"search": unquoted(typed)}
    if found.unknown or not terms:
        return Search([as_text], unknown=found.unknown)
    if math.prod(map(len, found.labels.values())) > _MOST_ALTERNATIVES:
        form.problems["search"] = f"These labels combine in more than {_MOST_ALTERNATIVES} ways. Give fewer values."
        return Search()
    narrowed["search"] = unquoted(" ".join(filter(None, words)))
    for values in itertools.product(*found.labels.values()):
        found.alternatives.append(narrowed | {"labels": dict(zip(found.labels, values, strict=True))})
    if re.fullmatch(r"[^\s=]+:[^\s=]+", typed):  # Such as order:287, which may as well be an id.
        found.alternatives.append(as_text)
    return found


def _labels_meant(key: str, typed: str) -> Plan[tuple[list[tuple[str, Json]], str]]:
    """Return the labels, as tasks have them, that a term stands for; and any words after its value."""
    first, _, rest = typed.partition(" ")
    readings = [(unquoted(typed), "")] + ([(first, rest.strip())] if rest and typed[0] not in _QUOTES else [])
    for look_up in (_as_spelled, _in_any_case):
        for value, words in readings:
            if labels := (yield from look_up(key, value)):
                return labels, words
    return [], ""


def _as_spelled(key: str, typed: str) -> Plan[list[tuple[str, Json]]]:
    labels: list[tuple[str, Json]] = []
    for value in _values(typed):
        rows, _ = yield from _reads.page("t.task_id", {"labels": {key: value}}, None, 1, "active_at")
        labels += [(key, value)] * len(rows)
    return labels


def _in_any_case(key: str, typed: str) -> Plan[list[tuple[str, Json]]]:
    """This may read every task, so it comes last."""
    labels: dict[str, tuple[str, Json]] = {}
    for value in _values(typed):
        wanted = _written(key, value)
        rows, _ = yield from _reads.page("t.labels", {"search": wanted}, None, 100, "created_at")
        pairs = (pair for row in rows for pair in row["labels"].items())
        labels |= {_written(*pair): pair for pair in pairs if _written(*pair).lower() == wanted.lower()}
    return list(labels.values())


def _values(typed: str) -> Iterator[Json]:
    """Nobody can tell by looking whether a label is 287 or "287"."""
    yield typed
    if re.fullmatch(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?", typed.lower()):
        yield json.loads(typed.lower())


def _written(key: str, value: Json) -> str:
    return json.dumps({key: value}, ensure_ascii=False)[1:-1]


def _unwrapped(typed: str) -> str:
    """Labels may be pasted as JSON, and a whole term may be in quotes."""
    return typed[1:-1].strip() if typed.startswith("{") and typed.endswith("}") else unquoted(typed)


def unquoted(typed: str) -> str:
    if typed.startswith('"') and "\\" in typed:
        with contextlib.suppress(ValueError):
            return _json.clean(json.loads(typed))
    return typed[1:-1].strip() if re.fullmatch(_QUOTED, typed) else typed
