"""A program as JSON text, in the two layouts that upstream hashes.

The bodies are written from templates, many times faster than `json.dumps` indents them.
"""

import json
from collections.abc import Sequence
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from tilewright.spatial.program.model import FORMAT, MODEL_SPEC_COMMIT, PLACEMENT, Program, SerialProgram
from tilewright.spatial.program.nodes import Loop, Node, Operand


def serial_bytes(program: SerialProgram) -> bytes:
    """The uncompressed program file: two-space indent, upstream's order of keys, one final newline."""
    members = {
        key: json.dumps(value, indent=2).replace("\n", "\n  ")
        for key, value in document_members(program).items()
    }
    members["body"] = _indented_body(program.body, "\n  ")
    lines = ",\n  ".join(f"{quote(key)}: {text}" for key, text in members.items())
    return f"{{\n  {lines}\n}}\n".encode()


def sorted_bytes(program: SerialProgram) -> bytes:
    """The same document with its keys sorted and no white space."""
    return sorted_document(document_members(program), sorted_body(program.body))


def sorted_document(members: dict[str, Any], body: str) -> bytes:
    texts = {key: sorted_json(value) for key, value in members.items()} | {"body": body}
    return ("{" + ",".join(f"{quote(key)}:{texts[key]}" for key in sorted(texts)) + "}").encode()


def sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def sorted_loop(variable: str, start: int, count: int, body: str) -> str:
    return f'{{"body":{body},"count":{count},"loop":{quote(variable)},"start":{start}}}'


def document_members(program: Program) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "model_spec_commit": MODEL_SPEC_COMMIT,
        "arithmetic": program.arithmetic,
        "placement": PLACEMENT,
        "regions": [region._asdict() for region in program.regions],
        "body": None,
        "metadata": program.metadata,
        **program.extras,
    }


def _enclose(brackets: str, items: list[str], margin: str) -> str:
    """`margin` is the line break and the indent before the closing bracket."""
    if not items:
        return brackets
    return f"{brackets[0]}{margin}  {f',{margin}  '.join(items)}{margin}{brackets[1]}"


def _indented_body(body: Sequence[Node], margin: str) -> str:
    outer, inner = margin + "  ", margin + "    "
    items = []
    for node in body:
        if isinstance(node, Loop):
            items.append(
                f'{{{inner}"loop": {quote(node.variable)},{inner}"start": {node.start},'
                f'{inner}"count": {node.count},{inner}"body": {_indented_body(node.body, inner)}{outer}}}'
            )
            continue
        op, destination, sources, literal, predicate = node
        dst = f'{inner}"dst": {_indented_operand(destination, inner)},' if destination else ""
        if literal is not None:
            items.append(f'{{{inner}"op": "set",{dst}{inner}"imm": {literal}{outer}}}')
        else:
            src = _enclose("[]", [_indented_operand(source, inner + "  ") for source in sources], inner)
            test = f',{inner}"predicate": "{predicate}"' if predicate else ""
            items.append(f'{{{inner}"op": "{op}",{dst}{inner}"src": {src}{test}{outer}}}')
    return _enclose("[]", items, margin)


def _indented_operand(operand: Operand, margin: str) -> str:
    region, offset, coefficients = operand
    terms = "{}"
    if coefficients:
        terms = _enclose("{}", [f"{quote(name)}: {value}" for name, value in coefficients], margin + "  ")
    return (
        f'{{{margin}  "region": {quote(region)},{margin}  "offset": {offset},'
        f'{margin}  "coefficients": {terms}{margin}}}'
    )


def sorted_body(body: Sequence[Node]) -> str:
    items = []
    for node in body:
        if isinstance(node, Loop):
            items.append(sorted_loop(node.variable, node.start, node.count, sorted_body(node.body)))
            continue
        op, destination, sources, literal, predicate = node
        dst = f'"dst":{_sorted_operand(destination)},' if destination else ""
        if literal is not None:
            items.append(f'{{{dst}"imm":{literal},"op":"set"}}')
        else:
            test = f'"predicate":"{predicate}",' if predicate else ""
            items.append(f'{{{dst}"op":"{op}",{test}"src":[{",".join(map(_sorted_operand, sources))}]}}')
    return f"[{','.join(items)}]"


def _sorted_operand(operand: Operand) -> str:
    region, offset, coefficients = operand
    terms = ",".join(f"{quote(name)}:{value}" for name, value in sorted(coefficients)) if coefficients else ""
    return f'{{"coefficients":{{{terms}}},"offset":{offset},"region":{quote(region)}}}'
