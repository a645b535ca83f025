"""Commands for the workflow and its results folder."""

import argparse
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from tilewright.commands.output import CHECK_FAILED, AsJson, show
from tilewright.errors import TilewrightError
from tilewright.files import atomic_write, write_bytes
from tilewright.formats.text import read_text
from tilewright.formats.units import format_bytes, plural
from tilewright.pipeline.layout import CONFIG_FILE, RESULTS, bundle_root, snakefile

_DEFAULT_PROFILE = Path("profiles/default")

Results = Annotated[Path, typer.Argument(help="The results folder of a run, or its URL in a bucket.")]


def init(folder: Annotated[Path, typer.Argument(help="Where to write; made if need be.")] = Path()) -> None:
    """Write a commented starter config, small examples and a Slurm profile."""
    bundle = bundle_root()
    copies = {CONFIG_FILE: bundle / "config/starter.yaml"}
    for source in (*sorted(bundle.glob("config/examples/*")), bundle / "profiles/slurm/config.yaml"):
        copies[source.relative_to(bundle)] = source
    for name, source in copies.items():
        if (folder / name).exists() and (folder / name).read_bytes() != source.read_bytes():
            raise TilewrightError(f"{folder / name}: exists already. Move it away, or give another folder.")
    for name, source in copies.items():
        with atomic_write(folder / name) as copy:
            copy.write(source.read_bytes())
        print(f"Wrote {folder / name}")
    print(f"Now run `tilewright run --cores 2`{'' if folder == Path() else f' in {folder}'}.")


def run(context: typer.Context) -> None:
    """Run the workflow in the current folder. All options go to Snakemake.

    The jobs come from `--configfile FILE`, or else from config/config.yaml; with neither, the demo runs.
    Snakemake's own output goes to its log; `--printshellcmds` or `--verbose` shows it.
    Start with `--cores 2`, add `--dry-run` to see the plan, and use `-h` to list Snakemake's options.
    """
    folder = _working_directory(context.args)
    if {"-h", "--help"}.isdisjoint(context.args):
        _check_writable(folder)
    # Left to itself, Snakemake takes any file or folder called `default` for the profile.
    profile = _DEFAULT_PROFILE if _DEFAULT_PROFILE.exists() else bundle_root() / _DEFAULT_PROFILE
    arguments = [f"--workflow-profile={profile}"]
    in_config_files = False
    for argument in context.args:
        option, equals, value = argument.partition("=")
        if argument.startswith("-"):
            names_config = option in ("--configfile", "--configfiles")
            in_config_files = names_config and not equals
            arguments.append(f"{option}={_as_utf8(value, folder)}" if names_config and equals else argument)
        else:
            arguments.append(_as_utf8(argument, folder) if in_config_files else argument)
    # Snakemake fails with a traceback where the user's cache folder is read-only.
    if not _can_write_in(platformdirs.user_cache_path("snakemake")):
        os.environ["XDG_CACHE_HOME"] = str(folder / ".snakemake/cache")
    os.execv(
        sys.executable, [sys.executable, "-P", "-m", "snakemake", "--snakefile", snakefile(), *arguments]
    )


def _working_directory(arguments: list[str]) -> Path:
    parser = argparse.ArgumentParser(prog="tilewright run", add_help=False)
    parser.add_argument("-d", "--directory", type=Path, default=Path())
    folder: Path = parser.parse_known_args(arguments)[0].directory
    return folder.absolute()


def _check_writable(folder: Path) -> None:
    for path in (folder / ".snakemake", folder / RESULTS):
        if not _can_write_in(path):
            raise TilewrightError(
                f"{path}: cannot be written. Run in a writable folder, or name one with --directory."
            )


def _can_write_in(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=nearest):
            return True
    except OSError:
        return False


def _as_utf8(config_file: str, folder: Path) -> str:
    """Snakemake reads only UTF-8, and names no line when it refuses a file. Give it one that it will take."""
    from tilewright.pipeline.config.files import read_config
    from tilewright.pipeline.digests import digest_value

    path = Path(config_file)
    read_config(path)
    text = read_text(path)
    if text.encode() == path.read_bytes():
        return config_file
    copy = Path(folder, ".snakemake/tilewright/configs", digest_value(text)[:16], path.name)
    write_bytes(copy.with_suffix(".yaml"), text.encode())
    return str(copy.with_suffix(".yaml"))


def audit(results: Results = Path("results"), as_json: AsJson = False) -> None:
    """Check a results folder: schemas, digests and the chain of receipts. Exits 1 if anything is amiss."""
    from tilewright.kinds.table import KINDS
    from tilewright.pipeline.audit import audit as audit_folder

    found = audit_folder(results, KINDS)
    verdict = f"{len(found.problems)} problem(s)" if found.problems else "All is sound"
    lines = [
        *found.problems,
        *found.notes,
        f"{verdict} in {plural(found.files, 'file')} of {plural(found.jobs, 'job')}.",
    ]
    show({"sound": not found.problems, **asdict(found)}, lines, as_json)
    if found.problems:
        raise typer.Exit(CHECK_FAILED)


def gc(
    results: Results = Path("results"),
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say what would be freed.")] = False,
    as_json: AsJson = False,
) -> None:
    """Free the chunks and checkpoints that no job in the results folder needs."""
    from tilewright.kinds.table import KINDS
    from tilewright.pipeline.gc import collect_garbage

    freed = collect_garbage(results, KINDS, dry_run)
    line = f"{'Would free' if dry_run else 'Freed'} {format_bytes(freed.bytes)} in {freed.files:,} files."
    if freed.busy:
        line = "A run is using the store, so nothing was freed. Try again when it has ended."
    show(asdict(freed), [line], as_json)
