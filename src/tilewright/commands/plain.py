"""Reading a plain command line without Typer's parser, which takes a tenth of a second to set up."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, get_args

from typer.models import OptionInfo

_CONVERSIONS: dict[object, Callable[[str], object]] = {
    Path: Path,
    Path | None: Path,
    str | None: str,
    float: float,
}


def plain_arguments(command: Callable[..., None], words: Sequence[str]) -> dict[str, Any] | None:
    """The arguments that Typer would pass. None leaves help, mistakes and all that is unusual to Typer."""
    signature = inspect.signature(command)
    options: dict[str, tuple[str, object]] = {}
    positional = []
    for name, parameter in signature.parameters.items():
        kind, info = get_args(parameter.annotation)
        if isinstance(info, OptionInfo):
            # Inside Annotated, the first flag arrives in place of a default.
            flags = [flag for flag in (info.default, *(info.param_decls or ())) if isinstance(flag, str)]
            options |= dict.fromkeys(flags or [f"--{name.replace('_', '-')}"], (name, kind))
        else:
            positional.append((name, kind))
    arguments: dict[str, Any] = {}
    rest = iter(words)
    try:
        for word in rest:
            if not word.startswith("-"):
                name, kind = positional.pop(0)
                arguments[name] = _converted(word, kind)
                continue
            flag, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
            name, kind = options[flag]
            if kind is bool and not equals:
                arguments[name] = True
            elif kind == list[str] | None:
                arguments.setdefault(name, []).append(value if equals else next(rest))
            else:
                arguments[name] = _converted(value if equals else next(rest), kind)
        signature.bind(**arguments)
    except (LookupError, StopIteration, TypeError, ValueError):
        return None
    return arguments


def _converted(text: str, kind: object) -> object:
    if kind is float and not (text.isascii() and text.replace(".", "").isdigit()):
        raise ValueError(text)
    return _CONVERSIONS[kind](text)
