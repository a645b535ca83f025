"""What the workflow's rules run: `python -m tilewright.commands.step`."""

import argparse
import sys
from pathlib import Path


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run one step of the workflow.")
    parser.add_argument("step", help="a stage, `batch` or `report`")
    parser.add_argument("results", help="a folder or a URL")
    parser.add_argument("task_file", type=Path, help="as planning wrote it, in <state>/tasks/")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--shard", type=int)
    parser.add_argument("--later", default="", help="the pass that a shard is of, unless it is the main one")
    parser.add_argument("--force", action="append", default=[], help="a stage that a batch runs in any case")
    parser.add_argument("--warn", action="store_true", help="print warnings, as no table may follow")
    parser.add_argument("--quiet", action="store_true", help="send all to the log, which a display shows")
    parser.add_argument("--batch", type=int, help="a batch's number")
    return parser.parse_args()


def main() -> int:
    try:
        # A small step spends most of its time on imports, so that is where Ctrl-C finds it.
        from tilewright.commands.worker import work

        return 0 if work(_parse_arguments()) else 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
