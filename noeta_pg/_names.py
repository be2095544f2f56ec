"""Names and ids that have picked up padding, as from a file with Windows line endings."""

import re

_UNSEEN = r"[\s\u200b\ufeff]+"
_starts_unseen = re.compile(_UNSEEN).match


def trimmed(name: str) -> str:
    return re.sub(rf"\A{_UNSEEN}|(?<!\s){_UNSEEN}\Z", "", name)


def padding_in(name: object) -> str | None:
    """Return a sentence that points out a name's padding, if it has any."""
    if isinstance(name, str) and (_starts_unseen(name) or _starts_unseen(name[-1:])):
        return f"{name!r} has a space, a line break or another unseen character at one end"
    return None
