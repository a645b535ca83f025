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
        | {"placed_energy_fj": None, "placed_cycles": None}
        for cores in (1, 100, 1000)
    ]
    picture, key = sweep_parts("p", rows)
    assert [row[0] for row in key.rows] == ["A", "B", "C"]
    assert picture.x_axis[0] == "cycles, on a log scale"
    assert picture.x_axis[1][0].text == "1 k"
