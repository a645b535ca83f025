from tilewright.report.sweeps import sweep_parts


def test_costs_of_very_different_sizes_are_told_apart():
    rows = [
        {
            "job": "p",
            "swept": {"chip_cores": cores},
            "accuracy": None,
            "energy_fj": 7,
            "cycles": 10**6 // cores,
        }
        | {"placed_energy_fj": None, "placed_cycles": None, "optimized_energy_fj": None}
        for cores in (1, 100, 1000)
    ]
    picture, key = sweep_parts("p", rows)
    assert [row[0] for row in key.rows] == ["A", "B", "C"]
    assert picture.x_axis[0] == "cycles, on a log scale"
    assert picture.x_axis[1][0].text == "1 k"


def test_an_optimized_program_has_a_dot_of_its_own():
    placed = {
        "job": "p",
        "accuracy": None,
        "energy_fj": 300,
        "cycles": 9,
        "placed_energy_fj": 200,
        "placed_cycles": 9,
    }
    rows = [
        placed | {"swept": {"optimize": bool(energy)}, "optimized_energy_fj": energy, "optimized_cycles": 8}
        for energy in (None, 100)
    ]
    assert list(sweep_parts("p", rows))[1].rows == [
        ("A", "optimize false", "200 fJ once placed", "9"),
        ("B", "optimize true", "100 fJ once optimized", "8"),
    ]
