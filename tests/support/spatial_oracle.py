"""The spatial computer done the plain way: every loop expanded, on the JSON of a program."""

import operator
from bisect import bisect_right
from collections import Counter
from functools import cache
from itertools import accumulate

import numpy as np

CELLS = sorted(
    (abs(u - 64) + abs(v - 63), u, v)
    for u in range(128)
    for v in range(128)
    if not (32 <= u <= 95 and 32 <= v <= 95)
)
TILES = sorted((abs(i - 125) + j, j, i) for i in range(250) for j in range(125))
FIRST_ADDRESSES = list(accumulate((len(CELLS) - (j == 0) for _, j, _ in TILES), initial=1))


@cache
def locate(address):
    """(hops, row, column) of the tile and (distance, u, v) of the cell."""
    index = bisect_right(FIRST_ADDRESSES, address) - 1
    return TILES[index], CELLS[address - FIRST_ADDRESSES[index] + (TILES[index][1] == 0)]


def expand(body, variables=None, path="body"):
    """(path, instruction, sources, destination) of each executed instruction. Words are (region, index)."""
    variables = variables or {}

    def word(operand):
        moved = sum(value * variables[name] for name, value in operand["coefficients"].items())
        return operand["region"], operand["offset"] + moved

    for index, node in enumerate(body):
        if "loop" in node:
            for value in range(node["start"], node["start"] + node["count"]):
                yield from expand(node["body"], variables | {node["loop"]: value}, f"{path}[{index}].body")
        else:
            sources = [word(source) for source in node.get("src", [])]
            yield f"{path}[{index}]", node, sources, word(node["dst"]) if "dst" in node else None


def early_reads(document):
    """(operand path, word) for the first instruction that reads unwritten words, or how many get written."""
    written = set()
    for path, _, sources, destination in expand(document["body"]):
        if early := [(f"{path}.src[{i}]", word) for i, word in enumerate(sources) if word not in written]:
            return early, None
        written.add(destination)
    return [], len(written - {None})


def charges(document):
    """(instruction path, component, region, tile, energy, cycles) of every access and every tape word."""
    sizes = [region["words"] for region in document["regions"]]
    first = dict(
        zip((region["name"] for region in document["regions"]), accumulate([1, *sizes]), strict=False)
    )
    passed = Counter()
    for path, node, sources, destination in expand(document["body"]):
        op = node["op"]
        accesses = [("output_sources" if op == "send" else "reads", False, word) for word in sources]
        if destination:
            accesses.append(("input_destinations" if op == "recv" else "writes", True, destination))
        for component, writing, (region, index) in accesses:
            (hops, row, column), (distance, _, _) = locate(first[region] + index)
            cycles = 1 if hops == 0 else hops + 2 if writing else 2 * hops + 1
            yield path, component, region, (column, row), 256 * hops + 2 * distance, cycles
        if op in ("recv", "send"):
            hops = abs(passed[op] % 250 - 125)
            passed[op] += 1
            cycles = 2 * hops + 3 if op == "recv" else hops + 4 if hops else 3
            component = "input_stage_and_tape" if op == "recv" else "output_stage_and_tape"
            yield path, component, None, None, 256 * hops + 192, cycles


def _number(bits):
    return np.uint32(bits).view(np.float32)


def result_of(node, words, is_float):
    op = node["op"]
    if op == "select":
        return words[1] if words[0] else words[2]
    if op == "cmp":
        predicate = node.get("predicate", "lt")
        return int(
            getattr(operator, predicate)(*(words if predicate in ("eq", "ne") else map(_number, words)))
        )
    function = operator.truediv if op == "div" else getattr(operator, op)
    if not is_float:
        return function(*words) % 2**32
    with np.errstate(all="ignore"):
        number = function(*map(_number, words))
    return 0x7FC00000 if np.isnan(number) else int(number.view(np.uint32))


def interpret(document, tape):
    """The words sent, and the memory at the end."""
    memory, output, tape = {}, [], iter(tape)
    for _, node, sources, destination in expand(document["body"]):
        words = [memory[source] for source in sources]
        match node["op"]:
            case "send":
                output.append(words[0])
            case "recv":
                memory[destination] = int(next(tape))
            case "set":
                memory[destination] = node["imm"]
            case "copy":
                memory[destination] = words[0]
            case _:
                memory[destination] = result_of(node, words, document["arithmetic"] != "i32-wrap")
    return output, memory


def upstream_proof_visits(document):
    """The nodes that upstream's scorer visits until every word has been written."""
    words = sum(region["words"] for region in document["regions"])
    written = set()

    def uses(node, name):
        if "loop" in node:
            return any(uses(child, name) for child in node["body"])
        operands = [*node.get("src", []), *([node["dst"]] if "dst" in node else [])]
        return any(operand["coefficients"].get(name) for operand in operands)

    def visit(body, variables):
        visits = 0
        for node in body:
            if len(written) == words:
                break
            visits += 1
            if "loop" in node:
                count = node["count"] if uses(node, node["loop"]) else min(node["count"], 1)
                for value in range(node["start"], node["start"] + count):
                    visits += visit(node["body"], variables | {node["loop"]: value})
            elif "dst" in node:
                written.add(next(expand([node], variables))[3])
        return visits

    return visit(document["body"], {})
