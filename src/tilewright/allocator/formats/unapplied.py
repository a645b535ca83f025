"""Warnings for columns and keys that look like constraints but are not applied."""

import re
from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches

_SYNONYMS = {
    "alignment": "align aligned alignto alignbytes alignmentbytes bytealignment",
    "memory": "mem memid memoryid memname memoryname memories memspace memoryspace memtype memorytype "
    "space addressspace pool poolid arena arenaid bank region core coreid tile device",
    "offset": "address addr baseaddress pin pinned pinnedoffset fixed fixedoffset fixedaddress memoffset",
    "alias_of": "alias aliases aliasto view viewof inplace inplaceof parent storagebase sharewith shareswith",
    "alias_offset": "viewoffset storageoffset",
    "gaps": "gap",
    "accesses": "access accesscount numaccesses weight cost priority",
    "capacity": "limit maxoffset maxaddress",
    "reserved": "ranges",
    "conflicts": "conflict conflictswith",
}
_INTENTS = {
    word: intent for intent, words in _SYNONYMS.items() for word in (intent.replace("_", ""), *words.split())
}
_WHY_UNREAD = {
    "memory": "no memories are given. Give memories (--memory)",
    "accesses": "not all of it is whole numbers from 0 up. Correct it, or spills are chosen by size",
    "alias_of": "none of its cells is the id of a buffer. For an alias, give the id of its host",
    "alias_offset": "there is no column alias_of. Add that, with the id of each alias's host",
}
_CSV_REMEDIES = {
    "memory": "To say where a buffer may lie, name the column memory and give memories (--memory).",
    "capacity": "Give the capacity as a setting (--capacity).",
    "reserved": "Give reserved spans in memories (--memory).",
    "conflicts": "Only a tile dump has conflicts.",
}
_DUMP_REMEDIES = {
    "alignment": "A request's key for that is alignment.",
    "conflicts": "A request's key for that is conflicts.",
    "offset": "A dump has no pins, and its answer is assigned_root_spans. Use a buffer CSV's offset column.",
    "memory": "A dump has one memory, its ranges. Use a buffer CSV's memory column.",
    "capacity": "The usable memory is ranges, whose end the capacity setting (--capacity) replaces.",
    "reserved": "The usable memory is ranges; all else is reserved.",
}


def unapplied_columns(names: Iterable[str]) -> Iterator[str]:
    """`names` are those of the columns that hold something and were not read."""
    for name in names:
        if name in _WHY_UNREAD:
            yield f"The column {name} is not applied, since {_WHY_UNREAD[name]}."
        elif intent := _intent(name):
            remedy = _CSV_REMEDIES.get(intent, f"If it is meant as a constraint, name it {intent}.")
            yield f"The column {name.strip()} is not applied. {remedy}"


def unapplied_keys(keys: Iterable[object], known: Collection[str], where: str) -> Iterator[str]:
    for key in dict.fromkeys(keys):
        if isinstance(key, str) and key not in known and (intent := _intent(key)):
            remedy = _DUMP_REMEDIES.get(intent, f"Only a buffer CSV has that, as its {intent} column.")
            yield f"The key {key} {where} is not applied. {remedy}"


def _intent(name: str) -> str | None:
    word = re.sub(r"[\W_]", "", name.lower())[:40]
    if word not in _INTENTS:
        misspelt = get_close_matches(word, [intent.replace("_", "") for intent in _SYNONYMS], 1, 0.85)
        word = misspelt[0] if misspelt else word
    return _INTENTS.get(word)
