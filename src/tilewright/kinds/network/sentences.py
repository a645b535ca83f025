"""network.json in words."""

from collections.abc import Iterator
from typing import Any

from tilewright.formats.units import format_energy, plural

_MOST_DESCRIBED = 3
_MOST_LISTED = 20
# The diagnosis speaks of a product. Longer phrases come first.
_LAYERS_TERMS = {
    " Check it without `requantize`.": " Dump the layer's output.",
    "claim": "dump",
    "a left zero": "an input zero",
    "left zero": "input's zero",
    "a right zero": "a weight zero",
    "right zero": "weights' zero",
    "left matrix": "input",
    "left one's": "input's",
    "right matrix": "weights",
    "right operand's": "weights'",
}


def layer_folder(index: int) -> str:
    return f"{index:03}"


def in_a_layers_terms(line: str) -> str:
    for phrase, term in _LAYERS_TERMS.items():
        line = line.replace(phrase, term)
    return line


def describe(document: dict[str, Any]) -> Iterator[str]:
    layers = document["layers"]
    computed, replayed = (sum(layer[field] for layer in layers) for field in ("computed", "replayed"))
    yield (
        f"Computed {_share(computed, layers)} as {document['runtime']} does"
        f"{', on seeded noise' * document['seeded_input']}. Replay checked "
        f"{plural(replayed, 'product')}{'; the other layers have no second check' * (replayed < computed)}."
    )
    energy = "more than fits" if document["energy_fj"] is None else format_energy(document["energy_fj"])
    yield (
        f"The products take {document['multiply_adds']:,} multiply-adds, and {energy} on the spatial "
        f"computer. At most {document['peak_bytes']:,} bytes are alive, in a plan of {document['height']:,}."
    )
    if compared := sum(layer["matches"] is not None for layer in layers):
        right = sum(layer["matches"] is True for layer in layers)
        outcome = "all are right" if right == compared else f"{compared - right:,} wrong"
        yield f"Compared the device's dumps of {_share(compared, layers)}: {outcome}."


def describe_faults(document: dict[str, Any]) -> list[str]:
    """The first few wrong layers in full, and the others by their indices."""
    wrong, lines = [layer for layer in document["layers"] if layer["matches"] is False], list[str]()
    for layer in wrong[:_MOST_DESCRIBED]:
        lines += [describe_fault(layer, not lines), *(f"  {line}" for line in layer["diagnosis"]["lines"])]
    if rest := [str(layer["index"]) for layer in wrong[_MOST_DESCRIBED:]]:
        listed = ", ".join(rest[:_MOST_LISTED]) + ", ..." * (len(rest) > _MOST_LISTED)
        lines.append(f"Also wrong: layer{'s' * (len(rest) > 1)} {listed}. network.json has each diagnosis.")
    first = next((layer for layer in document["layers"] if layer["matches"] is not None), None)
    if document["seeded_input"] and wrong and wrong[0] is first and not first["diagnosis"]["cause"]:
        lines.append("The model ran on seeded noise. If the device had another input, give that.")
    return lines


def describe_fault(layer: dict[str, Any], is_first: bool) -> str:
    name = f"{layer['index']} ({layer['operator']})"
    subject = f"The first wrong layer is {name}" if is_first else f"Layer {name} is wrong too"
    first = layer["first_mismatches"][0]
    return (
        f"{subject}: {layer['mismatch_count']:,} of {plural(layer['elements_checked'], 'element')} "
        f"in {layer['dump']}. At {first['position']} it has {_value(first['found'])} for {first['expected']}."
    )


def _value(found: float | None) -> str:
    return "no number" if found is None else str(found)


def _share(count: int, layers: list[Any]) -> str:
    return f"{f'{count:,} of ' * (count < len(layers))}{plural(len(layers), 'layer')}"
