"""Files as URLs, which is how both protocols carry them."""

import base64
import re
from urllib.parse import quote, unquote_to_bytes

from noeta_pg._attachment import Attachment
from noeta_pg.console._chat._turns import Reference
from noeta_pg.errors import InvalidArgument


def url_of(chat_path: str, file: Reference) -> str:
    query = f"?name={quote(file['name'], safe='')}" if file.get("name") else ""
    return f"{chat_path}/files/{file['id']}{query}"


def from_url(url: str, media_type: str | None, name: str | None) -> Attachment | Reference:
    """Take a data URL, or that of a file which the conversation has. Nothing is ever fetched."""
    if url.startswith("data:"):
        header, _, content = url.removeprefix("data:").partition(",")
        data = unquote_to_bytes(content.encode(errors="replace"))
        data = from_base64(data.decode(errors="replace")) if header.endswith(";base64") else data
        return Attachment(data, media_type or header.partition(";")[0] or "application/octet-stream", name)
    if ours := re.search(r"/api/chat/[^/]+/[^/]+/files/([0-9a-f]{64})(\?|$)", url):
        return {"id": ours[1], "media_type": media_type or "application/octet-stream", "name": name}
    raise InvalidArgument("a file must be sent as a data: URL, since the server fetches nothing")


def from_base64(content: str) -> bytes:
    try:
        return base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise InvalidArgument("a file's data is not valid base64") from None
