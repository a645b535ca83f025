"""From a config to checked jobs. Every mistake is reported at once, before anything runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError
from tilewright.formats.units import parse_size
from tilewright.pipeline.config.expand import ExpansionError, Variant, expand
from tilewright.pipeline.config.files import describe_place, read_config
from tilewright.pipeline.config.settings import Mistake, check_settings, kind_of, unknown_key
from tilewright.pipeline.jobs import FILE_KEYS, MATRIX_KEYS, Job
from tilewright.pipeline.layout import CONFIG_FILE, RESERVED_NAMES, bundle_root

MAX_NAME_BYTES = 200

_SAFE_NAME = re.compile(r"\w[\w.=+-]*")


class ConfigError(TilewrightError):
    def __init__(self, mistakes: list[str]) -> None:
        count = "a mistake" if len(mistakes) == 1 else f"{len(mistakes)} mistakes"
        super().__init__("\n  ".join([f"The config has {count}:", *mistakes]))
        self.mistakes = mistakes


def load_jobs(config: dict[str, Any], files: Iterable[Path] = ()) -> list[Job]:
    """The jobs of `config`, which was read from `files`; else of the folder's own config; else the demo."""
    repeats = [repeat for path in files for repeat in read_config(path)[1]]
    if not config and CONFIG_FILE.is_file():
        config, repeats = read_config(CONFIG_FILE)
    elif not config:
        config = _demo()
    return parse_jobs(config, repeats)


def parse_jobs(config: dict[str, Any], known_mistakes: Iterable[str] = ()) -> list[Job]:
    mistakes: list[Mistake] = [((key,), unknown_key(key, ["jobs"])) for key in config if key != "jobs"]
    entries = config.get("jobs", {})
    if "jobs" in config and not (isinstance(entries, dict) and entries):
        mistakes.append(
            (("jobs",), "lists no jobs. Give each a name, as in `gram: {left: a.npy, right: b.npy}`.")
        )
        entries = {}
    jobs: dict[str, Job] = {}
    for name, settings in entries.items():
        found: list[Mistake] = []
        for job in _parse_entry(name, settings, found):
            # Some filesystems ignore case.
            if (other := jobs.setdefault(job.name.casefold(), job)) is not job:
                found.append(((), f"the name {job.name} is also taken by job {other.sweep or other.name}. "
                              "Rename a job or a file, or remove a repeated value."))  # fmt: skip
        mistakes += [(("jobs", name, *keys), message) for keys, message in found]
    messages = [*known_mistakes, *(f"{describe_place(keys)}: {message}" for keys, message in mistakes)]
    if messages:
        raise ConfigError(list(dict.fromkeys(messages)))
    return sorted(jobs.values(), key=lambda job: _natural_order(job.name))


def _parse_entry(name: Any, settings: Any, mistakes: list[Mistake]) -> Iterator[Job]:
    if not isinstance(name, str):
        mistakes.append(((), "YAML did not read this name as text. Put it in quotes."))
    elif not _SAFE_NAME.fullmatch(name):
        mistakes.append(
            ((), "a job's name becomes a folder. Use letters and digits, and . _ - + = between them.")
        )
    if not isinstance(settings, dict):
        mistakes.append(((), "has no settings. Give them as in {left: a.npy, right: b.npy}."))
        return
    try:
        for variant in expand(settings):
            full_name = f"{name}{variant.suffix}"
            if full_name.casefold() in RESERVED_NAMES:
                mistakes.append(((), f"results/{full_name} is reserved. Choose another name."))
            if len(full_name.encode(errors="replace")) > MAX_NAME_BYTES:
                mistakes.append(
                    ((), f"the name {full_name} is over {MAX_NAME_BYTES} bytes long. Shorten it.")
                )
            if job := _parse_variant(full_name, variant, mistakes):
                yield replace(job, sweep=name, swept=variant.swept) if variant.suffix else job
    except ExpansionError as error:
        mistakes.append((error.keys, str(error)))


def _parse_variant(name: str, variant: Variant, mistakes: list[Mistake]) -> Job | None:
    kind = kind_of(variant.settings)
    if kind is None:
        mistakes.append(
            ((), "does not say what to do. Give `left` and `right`, `image`, `program`, `mlp` or `buffers`.")
        )
        return None
    settings, found = check_settings(kind, variant.settings)
    mistakes += found
    if found:
        return None
    sources = {key: settings.pop(key) for key in (*MATRIX_KEYS, *FILE_KEYS) if key in settings}
    inputs = {key: {"path": source} if isinstance(source, str) else source for key, source in sources.items()}
    settings |= {key: parse_size(settings[key]) for key in ("memory", "capacity") if key in settings}
    return Job(name, kind, inputs, **settings)


def _demo() -> dict[str, Any]:
    """The bundled config, whose paths start from the bundle."""
    config, _ = read_config(bundle_root() / CONFIG_FILE)
    for settings in config["jobs"].values():
        for key in (*MATRIX_KEYS, *FILE_KEYS):
            if isinstance(settings.get(key), str):
                settings[key] = str(bundle_root() / settings[key])
    return config


def _natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name
