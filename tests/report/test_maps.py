from tilewright.kinds.spatial.pictures import TAPE, breakdown, many_core_pictures


def test_shades_fit_the_data_and_the_worst_is_marked():
    cores = [{"column": n, "row": 1, "busy_cycles": 9000, "stall_cycles": n} for n in (1, 2, 3)]
    links = [{"column": n, "row": 1, "direction": "east", "words": 900 + n} for n in range(60)]
    _, busy, stalled, hottest = many_core_pictures(
        {"cycles": 10_000, "phases": [], "cores": cores, "links": links}, at_ports=0
    )
    assert list(busy.legend.values()) == ["90%"]
    assert stalled.legend == {"heat5": "0.01% to 0.03%", "worst": "the most: 0.03% at (3, 1)"}
    assert list(hottest.legend) == [*(f"heat{shade}" for shade in range(6)), "worst"]
    assert hottest.legend["heat0"].endswith("to 959")


def test_cores_that_only_receive_or_send_do_not_take_the_scale():
    cycles = {(0, 0): 5, (1, 0): 8 * 10**8, (2, 0): 6, (1, 1): 9 * 10**8}
    cores = [{"column": x, "row": y, "busy_cycles": n, "stall_cycles": y} for (x, y), n in cycles.items()]
    _, busy, stalled = many_core_pictures({"cycles": 10**9, "phases": [], "cores": cores, "links": []}, 2)
    assert busy.legend == {"heat0": "90%", "heat5": "80%", "worst": "the most: 90% at (1, 1)"}
    assert stalled.legend == {"heat5": "0.0000001%"}


def test_bars_with_one_label_add_up_and_none_is_left_out():
    entries = [(f"nest {n}", 1000 - n) for n in range(300)] + [("twice", 600), ("twice", 600), (TAPE, 1)]
    bars = breakdown("", {"after": entries}, {})
    rows = [(label, value) for label, [(_, value, _)] in bars.rows]
    *named, others = rows[: bars.shown]
    assert (named[0], named[-1]) == (("twice", 1200), ("the tape", 1))
    assert others == ("the other 291 together", sum(value for _, value in rows[bars.shown :]))
    assert rows[-1][0] == "the last 91, in profile.json"
    assert sum(value for _, value in rows[: bars.shown]) == sum(value for _, value in entries)
