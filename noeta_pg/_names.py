"""Names and ids that have picked up padding, as from a file with Windows line endings."""

import re

_UNSEEN = r"[\s\u200b\ufeff]+"


def trimmed(name: str) -> str:
    return re.sub(rf"\A{_UNSEEN}|(?<!\s){_UNSEEN}\Z", "", name)


def padding_in(name: object) -> str | None:
    """Return a sentence that points out a name's padding, if it has any."""
    if isinstance(name, str) and trimmed(name) != name:
        return f"{name!r} has a space, a line break or another unseen character at one end"
    return None
