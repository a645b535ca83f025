"""From a model, its inputs and any dumps to network.json and the layers' files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from tilewright.errors import TilewrightError, VerificationError
from tilewright.formats.compression import read_input
from tilewright.formats.matrices.export import export_pieces
from tilewright.formats.models.tflite import INT4, Tensor
from tilewright.formats.units import GIB, plural
from tilewright.kinds.network.costs import plan_memory, work_of
from tilewright.kinds.network.evaluation import Evaluated, check_coverage, evaluate, input_stem
from tilewright.kinds.network.sentences import describe_faults, layer_folder
from tilewright.kinds.network.settings import NetworkJob
from tilewright.kinds.network.tensors import Given, dump_files, noise_inputs, read_dumps, read_tensor
from tilewright.networks.model import Network, read_network
from tilewright.networks.node import Array
from tilewright.progress import Progress

Pieces = Iterator[bytes | memoryview]

_MOST_MODEL_BYTES = 2 * GIB
_MOST_NAMED_FILES = 5


@dataclass(frozen=True)
class Dumps:
    """`given` goes by the numbers of tensors."""

    given: Mapping[int, Given]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Results:
    document: dict[str, Any]
    layers: list[Evaluated]
    settings: NetworkJob

    def files(self, prefix: str = "") -> dict[str, Pieces]:
        return {
            f"{prefix}{layer_folder(each.layer.index)}/{stem}.{export}": self._pieces(each, stem, export)
            for each in self.layers
            for stem in each.arrays
            for export in ("npy", *self.settings.export)
        }

    def rejection(self) -> VerificationError | None:
        lines = describe_faults(self.document)
        return VerificationError("\n".join(lines), **self.document) if lines else None

    def _pieces(self, evaluated: Evaluated, stem: str, export: str) -> Pieces:
        values = evaluated.arrays[stem]
        if export == "csv" and values.dtype.kind == "f":
            rows = np.atleast_2d(values).reshape(-1, (1, *values.shape)[-1])
            yield "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
        else:
            bits = 4 if stem == "weights" and evaluated.layer.node.input(1).type == INT4 else 0
            yield from export_pieces(
                export, values.shape, values.dtype, [values], self.settings.words_per_line, bits
            )


def load_network(settings: NetworkJob, path: Path) -> Network:
    network = read_network(
        read_input(path, _MOST_MODEL_BYTES), str(path), settings.runtime, settings.rounding
    )
    names = [tensor.name for tensor in network.input_tensors]
    if len(settings.reading) not in (0, len(names)):
        raise TilewrightError(
            f"{path}: has {plural(len(names), 'input')}, not {len(settings.reading)}. "
            f"Give one for each, in this order: {', '.join(names)}."
        )
    return network


def load_input(settings: NetworkJob, network: Network, position: int, source: Path | Array) -> Given:
    name = "input" if len(network.inputs) == 1 else f"input[{position}]"
    tensor = network.input_tensors[position]
    return read_tensor(source, tensor, settings.words_per_line, name, **settings.reading[position])


def load_dumps(settings: NetworkJob, network: Network, folder: Path) -> Dumps:
    sources, others = dump_files(folder)
    named = ", ".join(others[:_MOST_NAMED_FILES]) + ", ..." * (len(others) > _MOST_NAMED_FILES)
    warnings = [f"not read as dumps, whose names are like 7.npy: {named}"] if others else []
    return Dumps(read_dumps(network, sources, settings.words_per_line, **settings.dump_reading), warnings)


def compute(
    settings: NetworkJob,
    network: Network,
    inputs: Sequence[Given],
    dumps: Dumps,
    threads: int,
    warn: Callable[[str], None],
    progress: Progress,
) -> Results:
    """Without `inputs`, the network runs on noise. All warnings are given before the work starts."""
    notes = (note for each in (*inputs, *dumps.given.values()) for note in each.notes)
    warnings = [*check_coverage(network, dumps.given), *dumps.warnings, *notes]
    values = list(map(Given.checked, inputs, network.input_tensors)) or noise_inputs(network)
    for warning in warnings:
        warn(warning)
    plan, places = plan_memory(network)
    evaluated = list(evaluate(network, values, dumps.given, threads, progress))
    layers = [_entry(each, place) for each, place in zip(evaluated, places, strict=True)]
    energies = [layer["energy_fj"] for layer in layers if layer["multiply_adds"]]
    document = {
        "format": "tilewright.network/1",
        "runtime": settings.runtime,
        "seeded_input": not inputs,
        "first_wrong_layer": next((layer["index"] for layer in layers if layer["matches"] is False), None),
        "multiply_adds": sum(layer["multiply_adds"] for layer in layers),
        "energy_fj": None if None in energies else sum(energies),
        "peak_bytes": max(layer["live_bytes"] for layer in layers),
        **plan,
        "warnings": warnings,
        "layers": layers,
    }
    return Results(document, evaluated, settings)


def _entry(evaluated: Evaluated, place: dict[str, Any]) -> dict[str, Any]:
    layer, rule = evaluated.layer, evaluated.layer.rule
    tensors = {input_stem(position): tensor for position, tensor in enumerate(layer.inputs)}
    tensors |= {"output": layer.node.output} if rule else {}
    tensors |= {"weights": layer.node.input(1)} if layer.convolution else {}
    has_clamp = rule and "fused_activation_function" in layer.node.options and layer.node.output.scales
    return {
        "index": layer.index,
        "operator": layer.kind,
        "name": layer.node.output.name if layer.writes else "",
        "computed": rule is not None,
        "replayed": layer.convolution is not None,
        "rounding": rule and rule.rounding,
        "clamp": list(layer.node.limits()) if has_clamp else None,
        **work_of(layer),
        **place,
        "arrays": {
            stem: _array_entry(values, tensors.get(stem)) for stem, values in evaluated.arrays.items()
        },
        "matches": None,
        **evaluated.comparison,
    }


def _array_entry(values: Array, tensor: Tensor | None) -> dict[str, Any]:
    digest = blake3(b"".join(export_pieces("npy", values.shape, values.dtype, [values]))).hexdigest()
    entry: dict[str, Any] = {"shape": list(values.shape), "dtype": values.dtype.name, "digest": digest}
    if tensor and len(tensor.scales) == 1 and np.isfinite(tensor.scales[0]):
        entry |= {"scale": tensor.scales[0], "zero_point": (*tensor.zero_points, 0)[0]}
    return entry
