from tilewright.kinds.network import report


def test_a_network_of_any_depth_has_a_picture():
    layers = [{"multiply_adds": 1, "energy_fj": 2, "live_bytes": 3}] * 5000
    assert [tick.text for tick in report._picture(layers, []).x_axis[1]][:2] == ["0", "1000"]
