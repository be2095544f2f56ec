"""A search, as regular expressions for JSON text."""

import json
import re
import unicodedata
from typing import NamedTuple

_QUOTES = '"\u201c\u201d\u201e'
_APOSTROPHES = "'\u2018\u2019"
_TERM = re.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|([^\s=:{_QUOTES}]+)")


class Word(NamedTuple):
    in_text: str
    in_id: str


def words(search: str) -> list[Word]:
    """Each must be found. Quotes make a phrase, and a number does not match part of a longer one."""
    found = _TERM.findall(unicodedata.normalize("NFC", search))
    terms = [phrase.strip() or word.strip(f"#,;.?!(){{}}{_APOSTROPHES}") or word for phrase, word in found]
    return [_word(term) for term in dict.fromkeys(terms) if term]


def _word(term: str) -> Word:
    pattern = r"(?:\s|\\[nrt])+".join("".join(map(_character, part)) for part in term.split())
    before, after = "(?<![0-9])" * term[0].isdigit(), "(?![0-9])" * term[-1].isdigit()
    # Random ids are full of short numbers.
    return Word(before + pattern + after, rf"(?<![0-9a-f]){pattern}(?![0-9a-f])" if term.isdigit() else pattern)


def _character(character: str) -> str:
    """Each case is spelled out, since a database whose locale is C knows only those of ASCII."""
    forms = _APOSTROPHES if character in _APOSTROPHES else {character, character.lower(), character.upper()}
    return f"(?:{'|'.join(re.escape(json.dumps(form, ensure_ascii=False)[1:-1]) for form in sorted(forms))})"
