import json
from dataclasses import replace
from itertools import permutations
from random import Random

import numpy as np
import pytest
from support import spatial_oracle as oracle
from support.spatial_programs import clear, loop, op, program, put, reference, reference_path, word

from tilewright import schemas
from tilewright.errors import VerificationError
from tilewright.spatial.api import load_program, program_bytes, score
from tilewright.spatial.cost.pricing import price_program
from tilewright.spatial.optimize import place as place_module
from tilewright.spatial.optimize.place import place
from tilewright.spatial.placement_check import check_placement
from tilewright.spatial.program.nodes import Region
from tilewright.spatial.run.execute import execute


@pytest.mark.parametrize(
    ("name", "sorted_by_heat", "best_of_any_placement"),
    [
        ("seed-adam-w32-e100-k8", 102_213_210_084, 101_758_984_972),
        ("sgd-w32-e300", 237_679_648_138, 237_039_476_962),
        ("qda-small", 889_633_954, 883_058_600),
        ("medium-sgd-w512-e200", 394_914_979_548_902, 392_298_079_226_710),
    ],
)
def test_reference_programs_do_as_well_as_sorting(shared, name, sorted_by_heat, best_of_any_placement):
    allocation = place(load_program(reference_path(shared, name))).document()
    assert best_of_any_placement <= allocation["energy_after_fj"] <= sorted_by_heat
    assert allocation["energy_before_fj"] == reference(shared, f"programs/{name}.score.json")["energy_fj"]
    schemas.validate("program-allocation", allocation, name)


def test_the_placed_file_is_the_same_program_within_the_same_proof_budget(shared):
    original = load_program(reference_path(shared, "tiny-adam-k2"))
    placement = place(original)
    before, after = (json.loads(program_bytes(each)) for each in (original, placement.program))
    assert after["regions"] != before["regions"]
    assert after | {"regions": None} == before | {"regions": None}
    assert score(after).document() == placement.score.document()
    published = reference(shared, "programs/tiny-adam-k2.score.json")
    assert oracle.upstream_proof_visits(after) == published["initialization_proof_visits"]
    run = reference(shared, "small-executions.json")["tiny-adam-k2"]
    result = execute(placement.program, np.array(run["input"], np.uint32))
    assert result.output.tolist() == run["output"]
    assert {name: result.regions[name].tolist() for name in run["final_regions"]} == run["final_regions"]


def uneven_program(random, count):
    """Regions of very different sizes, each with a part that is hotter than the rest."""
    regions = {f"r{index}": random.choice([3, 200, 5000, 20_000]) + index for index in range(count)}
    body = []
    for name, words in regions.items():
        hot = random.randint(1, words)
        inner = loop("i", hot, put(word(name, random.randint(0, words - hot), i=1)))
        body += [clear(name, words), loop("again", random.randint(1, 30), inner)]
    return load_program(program(regions, *body))


@pytest.mark.parametrize("seed", range(8))
def test_few_regions_get_the_best_order(seed):
    original = uneven_program(Random(seed), 4)
    orders = permutations(original.regions)
    best = min(price_program(replace(original, regions=order)).energy_fj for order in orders)
    assert place(original).score.energy_fj == best


def test_no_single_move_improves_many_regions():
    placement = place(uneven_program(Random(1), 14))
    regions = placement.program.regions
    for source, target in permutations(range(len(regions)), 2):
        order = list(regions)
        order.insert(target, order.pop(source))
        assert (
            price_program(replace(placement.program, regions=tuple(order))).energy_fj
            >= placement.score.energy_fj
        )


def test_thousands_of_regions_are_placed():
    regions = {f"r{index}": 5 for index in range(3000)}
    body = [loop("again", 1 + index, clear(name, 5)) for index, name in enumerate(regions)]
    placement = place(load_program(program(regions, *body)))
    assert placement.addresses[-1] < 100 < placement.addresses[0]
    assert placement.document()["saving_fj"] > 0


def hot_last():
    hot = loop("again", 1000, op("recv", word("hot")))
    return load_program(program({"cold": 20_000, "unused": 7, "hot": 1}, clear("cold", 20_000), hot))


def test_addresses_follow_the_original_order():
    allocation = place(hot_last()).document()
    assert allocation["addresses"][2] == 1
    assert allocation["height"] == allocation["lower_bound"] == 20_009


def test_a_worse_order_is_never_taken(monkeypatch):
    placed = place(hot_last()).program
    monkeypatch.setattr(place_module, "find_order", lambda _: [2, 1, 0])
    again = place(placed)
    assert again.program.regions == placed.regions
    assert again.document()["saving_fj"] == 0


@pytest.mark.parametrize(
    ("program_change", "allocation_change", "complaint"),
    [
        ({"body": ()}, {}, "changed the program's body"),
        ({"arithmetic": "i32-wrap"}, {}, "arithmetic"),
        ({"regions": (Region("hot", 1), Region("cold", 20_007))}, {}, "dropped or resized"),
        ({}, {"addresses": [1, 20_001, 20_008]}, "address of region 'hot'"),
        ({}, {"addresses": [1]}, "one address per region"),
        ({}, {"height": 5}, "height"),
        ({}, {"energy_before_fj": 1}, "dearer"),
        ({}, {"energy_after_fj": 1}, "less energy than is possible"),
        ({}, {"saving_fj": 0}, "saving"),
    ],
)
def test_the_check_names_each_fault(program_change, allocation_change, complaint):
    original = hot_last()
    placement = place(original)
    with pytest.raises(VerificationError, match=complaint):
        check_placement(
            original, replace(placement.program, **program_change), placement.document() | allocation_change
        )


def test_a_faulty_placement_is_never_returned(monkeypatch):
    def reorder_and_damage(original, regions):
        return replace(original, regions=regions, body=original.body[:1])

    monkeypatch.setattr(place_module, "replace", reorder_and_damage)
    with pytest.raises(VerificationError, match="body"):
        place(hot_last())
