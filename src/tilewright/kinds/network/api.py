"""`tilewright.network`: a network job outside a workflow, for paths or arrays."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tilewright.errors import TilewrightError, describe_os_error
from tilewright.files import atomic_write, destination, write_bytes
from tilewright.gemm.matmul_inputs import as_array, thread_count
from tilewright.kinds.network.results import Dumps, Results, compute, load_dumps, load_input, load_network
from tilewright.kinds.network.settings import DOCUMENT, NetworkJob
from tilewright.kinds.network.tensors import read_dumps
from tilewright.networks.node import Array
from tilewright.pipeline.config.settings import check_settings
from tilewright.pipeline.kind import Stage
from tilewright.pipeline.ownership import OwnFiles, refuse_if_any
from tilewright.pipeline.receipts import json_bytes
from tilewright.progress import Progress, no_progress
from tilewright.schemas import validate
from tilewright.urls.url import as_path, real_path

FilePath = str | os.PathLike[str]

_LEDGER = ".files.written"


@dataclass(frozen=True)
class CheckedNetwork:
    """Has the fields of network.json as attributes, and is true unless a dump is wrong.

    `arrays[7]["output"]` is what `007/output.npy` holds. `message` says what is wrong with the device.
    """

    document: dict[str, Any] = field(repr=False)
    arrays: list[dict[str, Array]] = field(repr=False)
    message: str | None

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("document", ()):
            return self.document[name]
        raise AttributeError(name)

    def __bool__(self) -> bool:
        return self.message is None


def network(
    model: FilePath,
    input: Any = None,
    output: FilePath | None = None,
    *,
    dumps: Any = None,
    runtime: str = "tflite-micro",
    rounding: Mapping[str, str] | None = None,
    export: str | Sequence[str] = (),
    words_per_line: int = 1,
    threads: int | None = None,
) -> CheckedNetwork:
    """Compute every layer of a quantized .tflite model as its runtime does, and compare a device's dumps.

    `input` is a path, an array or a description as in the config, or a list with one for each of the model's
    inputs. Without it, the model runs on seeded noise. `dumps` is a folder or its description, or paths and
    arrays by their layers' indices. `output` is a folder for network.json and each layer's files. A wrong
    device is an answer, not an error: the result is false, and has `first_wrong_layer` and a `message`.
    """
    export = export if isinstance(export, str) else list(export)
    rounding = dict(rounding) if isinstance(rounding, Mapping) else rounding or {}
    is_list = isinstance(input, list | tuple) and all(
        isinstance(each, str | os.PathLike | Mapping) or getattr(each, "ndim", 0) for each in input
    )
    inputs = input if is_list else [] if input is None else [input]
    settings = parse_settings(
        inputs, dumps, runtime=runtime, rounding=rounding, export=export, words_per_line=words_per_line
    )
    try:
        results = run_directly(
            settings, as_path(model), inputs, dumps, output, threads, partial(warnings.warn, stacklevel=4)
        )
    except OSError as error:
        raise TilewrightError(describe_os_error(error, Path.cwd())) from None
    rejection = results.rejection()
    return CheckedNetwork(
        results.document, [each.arrays for each in results.layers], str(rejection) if rejection else None
    )


def parse_settings(inputs: Sequence[Any], dumps: Any, **given: Any) -> NetworkJob:
    if dumps is not None and not _is_by_layer(dumps):
        given["dumps"] = _described(dumps) if isinstance(dumps, Mapping | os.PathLike) else dumps
    if inputs:
        described = list(map(_described, inputs))
        given["input"] = described if len(described) > 1 else described[0]
    config, mistakes = check_settings(NetworkJob, {"network": "model", **given})
    if mistakes:
        raise TilewrightError("\n".join(f"{'.'.join(map(str, keys))}: {text}" for keys, text in mistakes))
    return NetworkJob.parse(config)


def run_directly(
    settings: NetworkJob,
    model: Path,
    inputs: Sequence[Any],
    dumps: Any,
    output: FilePath | None,
    threads: int | None,
    warn: Callable[[str], None],
    progress: Progress = no_progress,
) -> Results:
    folder = None if output is None else as_path(output)
    if folder and destination(folder).exists() and not folder.is_dir():
        raise TilewrightError(f"{folder}: is not a folder. Give one for the layers' files.")
    if settings.export and not folder:
        raise TilewrightError("export: has nowhere to write. Give a folder as the output.")
    loaded = load_network(settings, model)
    sources = [_source(_undescribed(each), "input") for each in inputs]
    given = [load_input(settings, loaded, *each) for each in enumerate(sources)]
    if _is_by_layer(dumps):
        dumped = {(index, 0): _source(each, f"dumps[{index}]") for index, each in dumps.items()}
        found = Dumps(read_dumps(loaded, dumped, settings.words_per_line))
        sources += dumped.values()
    else:
        found = Dumps({}) if dumps is None else load_dumps(settings, loaded, as_path(_undescribed(dumps)))
    results = compute(settings, loaded, given, found, thread_count(threads), warn, progress)
    validate("network", results.document, DOCUMENT)
    if folder:
        _write(results, folder, [each for each in sources if isinstance(each, Path)])
    return results


def _is_by_layer(dumps: Any) -> bool:
    return isinstance(dumps, Mapping) and "path" not in dumps


def _undescribed(given: Any) -> Any:
    return given["path"] if isinstance(given, Mapping) else given


def _described(given: Any) -> Any:
    """An input as a config would give it. Only its options matter."""
    if not isinstance(given, Mapping):
        return "file or array"
    return {
        key: str(as_path(value)) if isinstance(value, os.PathLike) else value for key, value in given.items()
    }


def _source(given: Any, name: str) -> Path | Array:
    return as_path(given) if isinstance(given, str | os.PathLike) else as_array(given, name)


def _write(results: Results, folder: Path, inputs: list[Path]) -> None:
    """An earlier run's files go, and a user's stay. network.json is there only beside all of its files."""
    files = results.files()
    subfolders = {name.partition("/")[0] for name in files} | {path.name for path in folder.glob("[0-9]*/")}
    own = OwnFiles(folder, [Stage("network", "", {DOCUMENT: None}, subfolders=tuple(subfolders))], _LEDGER)
    refuse_if_any(own.in_the_way([DOCUMENT, *files]))
    for path in inputs:
        with suppress(ValueError):  # It lies elsewhere.
            name = str(real_path(path).relative_to(real_path(folder)))
            if name in own.names() and b"".join(results.files().get(name, ())) != path.read_bytes():
                raise TilewrightError(
                    f"{path}: is an input, which this run would replace. Copy it out of {folder}."
                )
    own.clear_temporaries()
    own.clear(kept_files=files, kept_logs=["network"])
    own.record(DOCUMENT, *files)
    for name, pieces in files.items():
        with atomic_write(folder / name, follow_links=False) as file:
            file.writelines(pieces)
    write_bytes(folder / DOCUMENT, json_bytes(results.document))
