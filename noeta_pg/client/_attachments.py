"""The plans that store and read a task's files."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from noeta_pg._attachment import Attachment
from noeta_pg._json import Json
from noeta_pg.client._arguments import jsonb, text
from noeta_pg.client._plan import Plan, Query
from noeta_pg.errors import InvalidArgument

_ATTACH = "noeta.attach(%s, %b, %s, %s)"
# `attach` would refuse any other task, but that is for `say` to judge, which knows `missing_ok` and the dedupe key.
_ATTACH_IF_ALIVE = f"""
case when exists (select from noeta.tasks where task_id = %s and status <> 'ended') then {_ATTACH} else %s::jsonb end
"""


def attach(task_id: str, attachment: Attachment) -> Plan[dict[str, Json]]:
    """Store a file with a task, and return the reference to it that an item or an event may hold."""
    [row] = yield Query(f"select {_ATTACH} as reference", _arguments(task_id, attachment))
    reference: dict[str, Json] = row["reference"]
    return reference


def attachment(task_id: str, id: str) -> Plan[bytes]:
    """Return the bytes of a task's file, by the `id` in its reference."""
    [row] = yield Query("select noeta.attachment(%s, %s) as data", [text("task_id", task_id), text("id", id)])
    return bytes(row["data"])


def attaching(task_id: str, attachments: Iterable[Attachment | Mapping[str, Json]]) -> tuple[str, list[Any]]:
    """Return an SQL expression for the files' references, which stores those that are new, and its arguments."""
    if isinstance(attachments, str | bytes | Mapping) or not isinstance(attachments, Iterable):
        raise InvalidArgument(f"attachments must be a list of Attachment, not {type(attachments).__name__}")
    expressions, arguments = [], []
    for each in attachments:
        if isinstance(each, Mapping):
            expressions.append("%s::jsonb")
            arguments.append(jsonb("an attachment's reference", dict(each)))
        else:
            stored = _arguments(task_id, each)
            expressions.append(_ATTACH_IF_ALIVE)
            arguments += [stored[0], *stored, _reference(each)]
    return f"to_jsonb(array[{', '.join(expressions)}])", arguments


def _reference(file: Attachment) -> str | None:
    known = {"id": sha256(file.data).hexdigest(), "media_type": file.media_type, "name": file.name}
    return jsonb("an attachment's reference", {**known, "size": len(file.data)})


def _arguments(task_id: str, attachment: object) -> list[Any]:
    if not isinstance(attachment, Attachment):
        raise InvalidArgument(
            f"a file must be given as Attachment(data, media_type, name), not as {type(attachment).__name__}"
        )
    names = text("media_type", attachment.media_type), text("name", attachment.name)
    return [text("task_id", task_id), attachment.data, *names]
