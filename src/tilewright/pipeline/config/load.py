"""From a config to checked jobs. Every mistake is reported at once, before anything runs."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.errors import RequestError, TilewrightError
from tilewright.pipeline.config import names
from tilewright.pipeline.config.expand import MAX_JOBS, ExpansionError, Variant, count_combinations, expand
from tilewright.pipeline.config.files import describe_place, read_config, with_decimal_numbers
from tilewright.pipeline.config.links import (
    MAX_CHAIN_JOBS,
    Linker,
    absence_of,
    cycles_among,
    end_of_overlong_chain,
    sources_in,
)
from tilewright.pipeline.config.settings import check_settings, kind_of, unknown_key
from tilewright.pipeline.jobs import Job
from tilewright.pipeline.kind import Kinds, Mistake
from tilewright.pipeline.layout import CONFIG_FILE, RESULTS, bundle_root
from tilewright.urls.url import Url, as_path

_MOST_MISTAKES_SHOWN = 50


class ConfigError(TilewrightError):
    def __init__(self, mistakes: list[str], advice: str | None = None) -> None:
        count = "a mistake" if len(mistakes) == 1 else f"{len(mistakes):,} mistakes"
        shown = (
            mistakes if len(mistakes) <= _MOST_MISTAKES_SHOWN else [*mistakes[:_MOST_MISTAKES_SHOWN], "..."]
        )
        super().__init__(
            "\n  ".join([f"The config has {count}:", *shown]) + (f"\n{advice}" if advice else "")
        )
        self.mistakes = mistakes


def load_jobs(
    config: dict[str, Any],
    kinds: Kinds,
    files: Iterable[Path] = (),
    results: Path = RESULTS,
    prefix: Url | None = None,
) -> list[Job[Any]]:
    """The jobs of `config`, made from `files` by Snakemake; else the folder's own; else the demo."""
    files = list(files)
    repeats = [repeat for path in files for repeat in read_config(path)[1]]
    replaces_the_file = bool(config) and not files and CONFIG_FILE.is_file()
    if config:
        config = with_decimal_numbers(config, files)
    else:
        config, repeats = read_config(CONFIG_FILE) if CONFIG_FILE.is_file() else (_demo(), [])
    try:
        return parse_jobs(config, kinds, results, repeats, prefix=prefix)
    except ConfigError as error:
        if not replaces_the_file:
            raise
        raise ConfigError(
            error.mistakes,
            f"`--config` replaces the config file's jobs. To change settings of the jobs in {CONFIG_FILE}, "
            f"add `--configfile {CONFIG_FILE}`.",
        ) from None


def parse_jobs(
    config: dict[str, Any],
    kinds: Kinds,
    results: Path | None = RESULTS,
    known_mistakes: Iterable[str] = (),
    may_appear: Callable[[Path], bool] = lambda path: False,
    prefix: Url | None = None,
) -> list[Job[Any]]:
    """`results` is None for jobs that will run in a folder of their own, where no input can be.

    `may_appear` says whether something outside these jobs might yet make a file that is missing.
    `prefix` is Snakemake's default storage prefix.
    """
    mistakes: list[Mistake] = [((key,), unknown_key(key, ["jobs"])) for key in config if key != "jobs"]
    entries = config.get("jobs", {})
    if "jobs" in config and not (isinstance(entries, dict) and entries):
        mistakes.append(
            (("jobs",), "lists no jobs. Give each a name, as in `gram: {left: a.npy, right: b.npy}`.")
        )
        entries = {}
    _check_count(sum(map(count_combinations, entries.values())))
    parser = _Parser(kinds, results or Path(os.devnull), may_appear, prefix)
    for name, settings in entries.items():
        parser.add_entry(name, settings)
    jobs = parser.link()
    mistakes += parser.mistakes
    messages = [*known_mistakes, *(f"{describe_place(keys)}: {message}" for keys, message in mistakes)]
    if messages:
        raise ConfigError(list(dict.fromkeys(messages)))
    return sorted(jobs, key=lambda job: names.natural_order(job.name))


def _check_count(count: int) -> None:
    if count > MAX_JOBS:
        raise ConfigError(
            [f"key jobs: makes {count:,} jobs or more, and the limit is {MAX_JOBS:,}. Split it."]
        )


class _Parser:
    def __init__(
        self, kinds: Kinds, results: Path, may_appear: Callable[[Path], bool], prefix: Url | None
    ) -> None:
        self.mistakes: list[Mistake] = []
        self._kinds = kinds
        self._results, self._may_appear, self._prefix = results, may_appear, prefix
        self._jobs: dict[str, Job[Any]] = {}
        self._faulty: set[str] = set()
        self._paths: list[tuple[Any, str, Path, bool]] = []

    def add_entry(self, name: Any, settings: Any) -> None:
        found: list[Mistake] = []
        for job in self._parse_entry(name, settings, found):
            # Some filesystems ignore case.
            if (other := self._jobs.setdefault(job.name.casefold(), job)) is not job:
                found.append(((), f"the name {job.name} is also taken by job {other.sweep or other.name}. "
                              "Rename a job or a file, or remove a repeated value."))  # fmt: skip
            _check_count(len(self._jobs))
        self._note(name, found)

    def link(self) -> list[Job[Any]]:
        jobs = {job.name: job for job in self._jobs.values()}
        linker = Linker(jobs, self._kinds, self._results)
        linked = {}
        for name, job in jobs.items():
            found: list[Mistake] = []
            # A job that reads a faulty one is not itself at fault.
            if self._faulty.isdisjoint(sources_in(job.config, type(job.settings), "job").values()):
                linked[name] = linker.link(job, found)
            self._note(job.sweep or name, found)
        for cycle in (cycles := list(cycles_among(linked))):
            loop = f"these jobs form a cycle: {cycle[0]} reads {', which reads '.join(cycle[1:])}."
            self._note(cycle[0], [((), f"{loop} Let one of them read a file instead.")])
        if not cycles and (end := end_of_overlong_chain(linked)):
            self._note(end, [((), f"ends a chain of over {MAX_CHAIN_JOBS} jobs. Split it between two runs.")])
        for name, key, path, is_folder in self._paths:
            if (absence := absence_of(path, is_folder)) and not (
                linker.is_in_a_jobs_folder(path) or path.parent.name in self._faulty or self._may_appear(path)
            ):
                self._note(name, [(tuple(key.split(".")), absence)])
        return list(linked.values())

    def _note(self, name: Any, found: list[Mistake]) -> None:
        self.mistakes += [(("jobs", name, *keys), message) for keys, message in found]

    def _parse_entry(self, name: Any, settings: Any, mistakes: list[Mistake]) -> Iterator[Job[Any]]:
        if not isinstance(name, str):
            mistakes.append(((), "YAML did not read this name as text. Put it in quotes."))
        elif not names.is_safe(name):
            mistakes.append(
                ((), "a job's name becomes a folder. Use letters and digits, and . _ - + = between them.")
            )
        if not isinstance(settings, dict):
            mistakes.append(((), "has no settings. Give them as in {left: a.npy, right: b.npy}."))
            return
        try:
            for variant in expand(settings, self._kinds, self._results):
                full_name = f"{name}{variant.suffix}"
                mistakes += [((), fault) for fault in names.faults_of(full_name)]
                if job := self._parse_variant(name, variant, mistakes):
                    yield replace(job, sweep=name, swept=variant.swept) if variant.suffix else job
                else:
                    self._faulty.add(full_name)
        except ExpansionError as error:
            mistakes.append((error.keys, str(error)))

    def _parse_variant(self, name: Any, variant: Variant, mistakes: list[Mistake]) -> Job[Any] | None:
        kind = kind_of(variant.settings, self._kinds)
        if kind is None:
            *others, last = (" and ".join(f"`{mark}`" for mark in kind.marks) for kind in self._kinds)
            mistakes.append(((), f"does not say what to do. Give {', '.join(others)} or {last}."))
            return None
        config, found = check_settings(kind, variant.settings)
        paths = {}
        for key, text in sources_in(config, kind, "path").items():
            try:
                paths[key] = self._locate(as_path(text))
            except RequestError:
                raise
            except TilewrightError as error:
                found.append((tuple(key.split(".")), str(error)))
        self._paths += [(name, key, path, key in kind.folder_keys) for key, path in paths.items()]
        mistakes += found
        if found:
            return None
        try:
            settings = kind.parse(config)
            settings.check()
        except TilewrightError as error:
            mistakes.append(((), str(error)))
            return None
        return Job(f"{name}{variant.suffix}", settings, config, paths)

    def _locate(self, path: Path) -> Path:
        """With results in a bucket, a file that is not here is under the prefix, as in any rule."""
        if self._prefix is None or isinstance(path, Url) or path.is_absolute() or ".." in path.parts:
            return path
        url = self._prefix / path
        if url.is_relative_to(self._results):
            return url
        return url if not os.path.lexists(path) and (self._may_appear(url) or url.exists()) else path


def _demo() -> dict[str, Any]:
    """The bundled config, whose paths start from the bundle."""

    def rebased(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rebased(item) for key, item in value.items()}
        is_path = isinstance(value, str) and value.startswith(f"{CONFIG_FILE.parent}/")
        return str(bundle_root() / value) if is_path else value

    config: dict[str, Any] = rebased(read_config(bundle_root() / CONFIG_FILE)[0])
    return config
