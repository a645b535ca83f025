"""What each layer costs: energy on the spatial computer, and bytes in the memory plan."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from tilewright.allocator.formats.models.settings import parse_settings
from tilewright.allocator.formats.models.tflite.model import read_tflite
from tilewright.allocator.solve import solve
from tilewright.kinds.network.evaluation import multiply_adds
from tilewright.networks.model import Layer, Network
from tilewright.networks.products import product_shape
from tilewright.spatial.build.lower import TooLargeError, lower_product
from tilewright.spatial.optimize.place import place

_PLANNING_SECONDS = 5


def work_of(layer: Layer) -> dict[str, Any]:
    if not layer.convolution:
        return {"multiply_adds": 0, "energy_fj": None}
    count, *shape = product_shape(layer.convolution)
    energy = _energy(*shape)
    return {
        "products": count,
        "product_shape": shape,
        "multiply_adds": multiply_adds(layer),
        "energy_fj": energy and count * energy,
    }


def plan_memory(network: Network) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The fields of the whole plan for TFLite Micro's arena, and those of each layer."""
    model = read_tflite(network.file.data, network.name, None, parse_settings(False, None, None))
    plan, buffers = solve(model.problem, _PLANNING_SECONDS), model.problem.buffers
    offsets = dict(zip(model.indices, plan.addresses or (), strict=False))
    steps = {call.number: call.first for call in model.timeline.calls}

    def layers() -> Iterator[dict[str, Any]]:
        for layer in network.layers:
            live = sum(each.size for each in buffers if each.lower <= steps[layer.index] < each.upper)
            yield {"live_bytes": live, "offset": offsets.get(layer.writes[0]) if layer.writes else None}

    return {"height": plan.height, "timed_out": plan.timed_out}, list(layers())


@cache
def _energy(rows: int, depth: int, columns: int) -> int | None:
    try:
        return place(lower_product(rows, depth, columns)).score.energy_fj
    except TooLargeError:
        return None
