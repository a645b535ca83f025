"""Jobs' names, which become folders, and words in a cluster's submit command."""

import re
import unicodedata
from collections.abc import Iterator

from tilewright.pipeline.layout import RESERVED_NAMES

MAX_NAME_BYTES = 200

# Persian and the Indic scripts spell words with these.
_JOINERS = "\u200c\u200d"


def is_safe(name: str) -> bool:
    starts_well = bool(re.match(r"\w", name))
    return starts_well and all(_is_in_word(character) or character in ".=+-" for character in name)


def safe_suffix(text: str) -> str:
    return "".join(
        character if _is_in_word(character) or character in ".=+@ -" else "_" for character in text
    )


def faults_of(name: str) -> Iterator[str]:
    if name.casefold() in RESERVED_NAMES:
        yield f"results/{name} is reserved. Choose another name."
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        yield f"the name {name} is over {MAX_NAME_BYTES} bytes long. Shorten it."


def natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def _is_in_word(character: str) -> bool:
    return character.isalnum() or character in f"_{_JOINERS}" or unicodedata.category(character)[0] == "M"
