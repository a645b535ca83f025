"""Calling a library that may abort, hang or print, in a process of its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.errors import TilewrightError

Result = TypeVar("Result")


class ChildDiedError(Exception):
    """The message says how, as the end of a sentence about the library."""


def call_in_child(function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
    """`function(*arguments)`, or the `TilewrightError` that it raises."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((function, arguments)),
            capture_output=True,
            timeout=seconds,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
    except subprocess.TimeoutExpired:
        raise ChildDiedError(f"took more than {seconds:g} s") from None
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise ChildDiedError(f"stopped ({last_words or f'exit code {done.returncode}'})")
    result: Result = pickle.loads(done.stdout)
    if isinstance(result, TilewrightError):
        raise result
    return result


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump(function(*arguments), answer)
        except TilewrightError as error:
            pickle.dump(error, answer)


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _serve()
