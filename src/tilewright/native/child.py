"""Calling native code that may abort, hang or print, in a process of its own."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from tilewright.errors import TilewrightError

Result = TypeVar("Result")

_READY = b"ready for calls\n"


class ChildDiedError(Exception):
    """The message says how, as the end of a sentence about the child."""


class Child:
    """A new Python process that runs calls until it is closed."""

    def __init__(self) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        # Whatever a customized Python prints as it starts comes first.
        if not any(line.endswith(_READY) for line in self._process.stdout or ()):
            raise self._died()

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(*arguments)`, or the `TilewrightError` that it raises."""
        try:
            pickle.dump((function, arguments), self._process.stdin)
            self._process.stdin.flush()
            result: Result = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise self._died() from None
        if isinstance(result, TilewrightError):
            raise result
        return result

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            self.kill()
        self._stderr.close()

    def _died(self) -> ChildDiedError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)  # It may still be printing a traceback.
        self._stderr.seek(0)
        last_line = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
        self.close()
        return ChildDiedError(f"stopped ({last_line or f'exit code {self._process.returncode}'})")


def call_in_child(function: Callable[..., Result], *arguments: Any, seconds: float) -> Result:
    """One call in a child of its own, which is killed after `seconds`."""
    child, late = Child(), threading.Event()

    def time_out() -> None:
        late.set()
        child.kill()

    timer = threading.Timer(seconds, time_out)
    try:
        timer.start()
        return child.call(function, *arguments)
    except ChildDiedError:
        if late.is_set():
            raise ChildDiedError(f"took more than {seconds:g} s") from None
        raise
    finally:
        timer.cancel()
        child.close()


def _serve() -> None:
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # What a call prints must not mix with its result.
        answer = _READY
        while True:
            answers.write(answer)
            answers.flush()
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = pickle.dumps(function(*arguments))
            except TilewrightError as error:
                answer = pickle.dumps(error)


if __name__ == "__main__":
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _serve()
