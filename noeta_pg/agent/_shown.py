"""A call's input as the log shows it to a person."""

import functools
import hashlib

from noeta_pg import _json
from noeta_pg.agent._state import Json
from noeta_pg.agent._tool import Tool
from noeta_pg.pydantic_ai import _shown
from noeta_pg.pydantic_ai._shown import canonical
from noeta_pg.pydantic_ai._shown import same as same


def show(input: Json) -> Json:
    shown: Json = _json.stored(_shown.show(input))
    return shown


restore = functools.partial(_shown.restore, show=show)


def definition(tool: Tool, shown: Json) -> str:
    """Return a digest of what the tool says that it does and takes, less the defaults of the arguments shown."""
    properties = {
        name: {**schema, "default": None} if name in shown and isinstance(schema, dict) else schema
        for name, schema in tool.schema.get("properties", {}).items()
    }
    return hashlib.sha256(canonical([tool.description, {**tool.schema, "properties": properties}]).encode()).hexdigest()
