"""How every command prints, fails and names its output files."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from tilewright.errors import TilewrightError, VerificationError, describe_os_error
from tilewright.formats.text import printable
from tilewright.urls.url import as_path

CHECK_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def show(document: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(document, indent=2) if as_json else printable("\n".join(lines)))


def warn(path: Path | None, warning: str) -> None:
    print(printable(f"Warning: {path}: {warning}"), file=sys.stderr)


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's errors into a message and an exit code."""

    @wraps(command)
    def call(**options: Any) -> None:
        details = {}
        try:
            # A path has lost what made it a URL.
            return command(
                **{
                    name: as_path(value) if isinstance(value, Path) else value
                    for name, value in options.items()
                }
            )
        except VerificationError as error:
            message, code, details = str(error), CHECK_FAILED, error.details
        except TilewrightError as error:
            message, code = str(error), BAD_INPUT
        except BrokenPipeError:
            raise
        except OSError as error:
            message, code = describe_os_error(error, Path.cwd()), BAD_INPUT
        except MemoryError:
            message, code = (
                "The machine ran out of memory. Use a smaller input or a larger machine.",
                BAD_INPUT,
            )
        except KeyboardInterrupt:
            message, code = "Interrupted.", INTERRUPTED
        print(f"Error: {printable(message)}", file=sys.stderr)
        if options.get("as_json"):
            show({"error": message, **details}, [], as_json=True)
        raise typer.Exit(code)

    return call
