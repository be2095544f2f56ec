"""Find what a release's surface had, and today's has lost. Both are lines as tests/support/surface.py writes them."""

import ast
import re
from inspect import Parameter
from pathlib import Path

SURFACES = sorted(Path(__file__).parent.glob("surfaces/*.txt"))

_SUBJECT = re.compile(r"(?:sql|python) [\w.]+|command(?: [a-z][\w-]*)+|http [A-Z]+ \S+|http [\w-]+:|.*")
# A client's records come from the database, so they may gain fields that have no default.
_RECORDS = "python noeta_pg.client."


def lost(then, now):
    """Return each line of `then` that `now` does not keep, with what stands in its place."""
    was, today = _by_subject(then), _by_subject(now)
    return [
        f"{subject}{rest}\n  is now: {today.get(subject, 'gone')}"
        for subject, rest in was.items()
        if f"{subject}{rest}" not in now  # A SQL function may have gained other forms beside it.
        and (subject not in today or not (rest == today[subject] or _has_grown(subject, rest, today[subject])))
    ]


def _by_subject(lines):
    """A second name for something gets a copy of all its lines."""
    found = {(subject := _SUBJECT.match(line)[0]): line[len(subject) :] for line in lines}
    for alias, rest in list(found.items()):
        if rest.startswith(" is "):
            first = f"python {rest.removeprefix(' is ')}"
            found |= {alias + name[len(first) :]: found[name] for name in found if f"{name}.".startswith(f"{first}.")}
    return found


def _has_grown(subject, old, new):
    if subject.startswith("python"):
        return _python_has_grown(old, new, is_record=subject.startswith(_RECORDS))
    if subject.startswith("sql") and old.startswith("("):
        (old_arguments, old_result), (arguments, result) = (each[1:].split(") -> ") for each in (old, new))
        added = _added(old_arguments, arguments)
        optional = added is not None and all(" DEFAULT " in each or each.startswith("OUT ") for each in added)
        return optional and _added(old_result.removesuffix(")"), result.removesuffix(")")) is not None
    if subject.startswith("sql"):
        return _added(old, new) is not None
    old_words, words = (re.findall(r"[\w-]+", each) for each in (old, new))
    old_places, places = ([word for word in each if word.isupper()] for each in (old_words, words))
    return set(old_words) <= set(words) and places[: len(old_places)] == old_places


def _added(old, new):
    """The items that a list has gained at its end, or None if it has changed otherwise. An item may gain a default."""
    old, new = (each.split(", ") if each else [] for each in (old, new))
    kept = len(new) >= len(old) and all(a in (b, b.split(" DEFAULT ")[0]) for a, b in zip(old, new, strict=False))
    return new[len(old) :] if kept else None


def _python_has_grown(old, new, is_record):
    (old, _, old_bases), (new, _, bases) = old.partition(" < "), new.partition(" < ")
    if not set(old_bases.split(", ")) - {""} <= set(bases.split(", ")):
        return False
    return not old or all(
        any(_takes_the_same_calls(form, other, is_record) for other in new.split(" or ") if other)
        for form in old.split(" or ")
    )


def _takes_the_same_calls(old, new, is_record):
    if old.endswith(" async") != new.endswith(" async"):
        return False
    before, after = _parameters(old), _parameters(new)
    for name, (kind, place, default) in before.items():
        new_kind, new_place, new_default = after.get(name, (None, None, None))
        if new_kind not in (kind, Parameter.POSITIONAL_OR_KEYWORD) or place not in (None, new_place):
            return False
        if default not in (None, new_default):
            return False
    # A new name would take an argument that used to go to *args or **kwargs.
    added = [after[name] for name in after.keys() - before.keys()]
    if ("**" in before and any(kind != Parameter.VAR_POSITIONAL for kind, _, _ in added)) or (
        "*" in before and any(place is not None for _, place, _ in added)
    ):
        return False
    return is_record or all(default is not None for _, _, default in added)


def _parameters(signature):
    """Each one's kind, its place if it has one, and its default as text. Names that no caller can use are left out."""
    written = ast.parse(f"def f{signature.removesuffix(' async').replace('…', '...')}: pass").body[0].args
    placed = [*written.posonlyargs, *written.args]
    defaults = [None] * (len(placed) - len(written.defaults)) + written.defaults
    found = {}
    for place, (each, default) in enumerate(zip(placed, defaults, strict=True)):
        named = each in written.args
        kind = Parameter.POSITIONAL_OR_KEYWORD if named else Parameter.POSITIONAL_ONLY
        found[each.arg if named else place] = kind, place, default and ast.unparse(default)
    for each, default in zip(written.kwonlyargs, written.kw_defaults, strict=True):
        found[each.arg] = Parameter.KEYWORD_ONLY, None, default and ast.unparse(default)
    if written.vararg:
        found["*"] = Parameter.VAR_POSITIONAL, None, "()"
    if written.kwarg:
        found["**"] = Parameter.VAR_KEYWORD, None, "{}"
    return found
