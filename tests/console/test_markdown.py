"""Markdown, as the server renders it."""

import pytest

from noeta_pg.console import _markdown
from noeta_pg.console._markdown import MOST_CHARACTERS, trees
from tests.support.console import MARKUP


def flat(nodes):
    """The elements as (tag, attributes), and the text."""
    elements, text = [], ""
    for node in nodes:
        if isinstance(node, str):
            text += node
        else:
            inner, words = flat(node[2:])
            elements += [tuple(node[:2]), *inner]
            text += words
    return elements, text


@pytest.mark.parametrize(
    "source",
    [
        MARKUP,
        "<!-- a comment -->",
        "[a](javascript:alert(1))",
        "[a](data:text/html,b)",
        "![a](data:image/png;base64,AAAA)",
        "[a](/api/tasks) [b](//example.com) [c](#token=d) [e](http:f)",
        "[a]: https://example.com",
    ],
)
def test_markup_and_links_that_lead_to_no_web_page_stay_as_they_were_written(source):
    assert flat(*trees([source])) == ([("p", {})], source + "\n")


def test_an_image_is_a_link_and_a_table_has_no_style():
    elements, text = flat(*trees(['| ![a <b>](https://example.com/c.png "d") |\n|-:|']))
    assert elements[-2:] == [
        ("th", {"data-align": "right"}),
        ("a", {"href": "https://example.com/c.png", "rel": "noopener noreferrer"}),
    ]
    assert text.strip() == "Image: a <b>"


def test_a_text_that_is_too_long_deep_or_wide_is_refused_whole_and_the_next_is_rendered():
    sparse_table = "|a" * 5000 + "\n" + "|-" * 5000 + "\n" + "a\n" * 5000
    costly = ["a" * (MOST_CHARACTERS + 1), ">" * 200 + "a", "[" * 9000, "*" * 9000 + "a" + "*" * 9000, sparse_table]
    assert trees([*costly, "a"]) == [None] * len(costly) + [[["p", {}, "a"], "\n"]]


def test_rendering_stops_when_its_time_is_spent(monkeypatch):
    monkeypatch.setattr(_markdown, "_SECONDS_FOR_ALL", 0.001)
    assert trees(["&" * MOST_CHARACTERS, "a"]) == [None, None]
