import re

import pytest

from tests.support.surface import RECORD, surface
from tests.upgrades.growth import SURFACES, lost


def test_the_public_surface_is_the_recorded_one(dsn):
    """To add to it, run `make surface`."""
    assert surface(dsn).splitlines() == RECORD.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("release", SURFACES, ids=lambda path: path.stem)
def test_the_surface_has_only_grown_since_each_release(dsn, release):
    """tests/system/test_json_shapes.py has the JSON."""
    then = [line for line in release.read_text(encoding="utf-8").splitlines() if not line.startswith("json ")]
    assert not (gone := lost(then, surface(dsn).splitlines())), "\n".join(gone)


@pytest.mark.parametrize(
    ("then", "grown", "broken"),
    [
        (
            "sql noeta.f(a text) -> TABLE(x text)",
            ["(a text, b jsonb DEFAULT NULL::jsonb) -> TABLE(x text)", "(a text) -> TABLE(x text, y text)"],
            ["(a text, b jsonb) -> TABLE(x text)", "(b text) -> TABLE(x text)", "(a text) -> TABLE(x bigint)"],
        ),
        ("sql noeta.v: a text, b text", [": a text, b text, c text"], [": a text", ": a text, c text, b text"]),
        (
            "python noeta_pg.f(a, b=1, *, c=2)",
            ["(a, b=1, d=3, *, c=2, e=4)", "(a=0, b=1, c=2)", "(a, b=1, *, c=2, **more)"],
            ["(a, d=3, b=1, *, c=2)", "(a, b=2, *, c=2)", "(a, *, b=1, c=2)", "(a, b=1, *, c=2, d)", "(a, b=1)", ""],
        ),
        ("python noeta_pg.f(a, **rest) async", ["(a, **others) async"], ["(a, **rest)", "(a, *, b=1, **rest) async"]),
        ("python noeta_pg.E < KernelError", [" < KernelError, ValueError"], [" < ValueError"]),
        ("command noeta-pg say A B --now", [" A B --now/-n --json"], [" B A --now", " A B"]),
        ("http GET /api/tasks kind", [" kind limit"], [" limit"]),
        ("http Error: code, message", [" code, hint, message"], [" code"]),
    ],
)
def test_additions_are_told_from_breaks(then, grown, broken):
    subject = re.match(r"(sql|python) [\w.]+|command \S+ \w+|http (GET )?\S+", then)[0]
    assert [rest for rest in grown + broken if lost([then], [subject + rest])] == broken
