"""Markdown as a tree that a page can draw. The pages' policy forbids the browser to parse a string as markup."""

import re
import time
from collections.abc import Iterable, Sequence
from html import escape
from html.parser import HTMLParser
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

#: A text, or `[tag, attributes, *children]`.
Node = str | list[Any]

MOST_CHARACTERS = 100_000
_MOST_TOKENS = 20_000
_MOST_DEPTH = 40
# Of the processor's time, so a busy machine formats as much as an idle one.
_SECONDS_FOR_ONE = 0.5
_SECONDS_FOR_ALL = 2.0

_EMPTY_TAGS = {"br", "hr"}
_BLOCKS = {"p", "blockquote", "pre", "ul", "ol", "li", "h1", "h2", "h3", "h4", "h5", "h6"}
_TAGS = _EMPTY_TAGS | _BLOCKS | {"table", "thead", "tbody", "tr", "th", "td", "a", "code", "em", "strong", "s"}
_ATTRIBUTES = {"a": {"href"}, "ol": {"start"}, "th": {"style"}, "td": {"style"}}


class _TooCostly(Exception):
    pass


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        """Any other link stays as it was written. A relative one would lead into the console, or its host."""
        return bool(re.match(r"https?://[^/]|mailto:", url, re.IGNORECASE))


def trees(texts: Iterable[str]) -> list[list[Node] | None]:
    """Return each text's nodes, or None for one that is too long or intricate, which is to be shown as it is."""
    deadline = time.thread_time() + _SECONDS_FOR_ALL
    return [_tree(text, min(deadline, time.thread_time() + _SECONDS_FOR_ONE)) for text in texts]


def _tree(text: str, deadline: float) -> list[Node] | None:
    if not text:
        return []
    if len(text) > MOST_CHARACTERS or time.thread_time() > deadline:
        return None
    try:
        html = _PARSER.render(text, {"deadline": deadline})
        builder = _Builder()
        builder.feed(nh3.clean(html, tags=_TAGS, attributes=_ATTRIBUTES, url_schemes={"http", "https", "mailto"}))
        builder.close()
    except _TooCostly:
        return None
    return builder.nodes


def _watch_cost(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that matches nothing, and is tried before every other."""
    if len(state.tokens) > _MOST_TOKENS or state.level > _MOST_DEPTH or time.thread_time() > state.env["deadline"]:
        raise _TooCostly
    return False


def _image_as_link(_: object, tokens: Sequence[Token], index: int, *__: object) -> str:
    image = tokens[index]
    label = f"Image: {image.content}" if image.content else "Image"
    return f'<a href="{escape(str(image.attrs["src"]))}">{escape(label)}</a>'


def _parser() -> MarkdownIt:
    # Past its own limit on nesting, the parser drops text. Ours is lower.
    parser = _Parser("js-default", {"html": False, "breaks": True, "maxNesting": 2 * _MOST_DEPTH})
    # A definition would be hidden, and each short use of it would repeat its whole address.
    parser.disable("reference")
    parser.block.ruler.before("table", "cost", _watch_cost, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("text", "cost", _watch_cost)
    parser.add_render_rule("image", _image_as_link)
    return parser


_PARSER = _parser()


class _Builder(HTMLParser):
    """Reads what the sanitiser wrote, in which every tag is closed."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self._open: list[list[Any]] = [self.nodes]
        self._count = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._count += 1
        if self._count > _MOST_TOKENS or len(self._open) > _MOST_DEPTH:
            raise _TooCostly
        attributes = dict(attrs)
        if style := attributes.pop("style", None):  # A column's alignment. The pages' policy forbids styles too.
            attributes["data-align"] = style.removeprefix("text-align:")
        self._open[-1].append(element := [tag, attributes])
        if tag not in _EMPTY_TAGS:
            self._open.append(element)

    def handle_endtag(self, tag: str) -> None:
        self._open.pop()

    def handle_data(self, data: str) -> None:
        self._open[-1].append(data)
