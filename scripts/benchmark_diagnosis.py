#!/usr/bin/env python3
"""Counts the seeded random errors for which the diagnosis names a cause. There should be none."""

import argparse
import sys
import tempfile
from pathlib import Path

from tilewright.store.tensors import Store


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.checks import checked
    from support.random_errors import random_error

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, named = parser.parse_args().trials, 0
    for seed in range(trials):
        with tempfile.TemporaryDirectory() as folder:
            diagnosis = checked(random_error(Store(Path(folder)), seed)).diagnosis
        if diagnosis["cause"]:
            named += 1
            print(f"Seed {seed}: {diagnosis['lines'][0]}", flush=True)
    print(f"A cause was named for {named:,} of {trials:,} random errors.")


if __name__ == "__main__":
    main()
