from tilewright.kinds.spatial.pictures import many_core_pictures


def test_shades_fit_the_data_and_the_worst_is_marked():
    cores = [{"column": n, "row": 1, "busy_cycles": 9000, "stall_cycles": n} for n in (1, 2, 3)]
    links = [{"column": n, "row": 1, "direction": "east", "words": 900 + n} for n in range(60)]
    _, busy, stalled, hottest = many_core_pictures(
        {"cycles": 10_000, "phases": [], "cores": cores, "links": links}
    )
    assert list(busy.legend.values()) == ["90%"]
    assert stalled.legend == {"heat5": "0.01% to 0.03%", "worst": "the most: 0.03%"}
    assert list(hottest.legend) == [*(f"heat{shade}" for shade in range(6)), "worst"]
    assert hottest.legend["heat0"].endswith("to 959")
