import pytest
from support.spatial_programs import reference, reference_path

from tilewright.errors import TilewrightError
from tilewright.formats.compression import read_input
from tilewright.formats.units import MIB
from tilewright.spatial.api import load_program, program_bytes, score_program
from tilewright.spatial.build.mlp import MlpSettings, build_mlp, check_mlp

TINY = {"features": 3, "width": 4, "train": 4, "test": 3, "batch": 2, "epochs": 2, "rate": 0.1}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tiny-sgd", TINY | {"optimizer": "sgd"}),
        ("tiny-sgd-resident-queries", TINY | {"optimizer": "sgd", "stream_queries": False}),
        ("tiny-adam-k2", TINY | {"sqrt_steps": 2}),
        ("sgd-w32-e300", {"optimizer": "sgd", "epochs": 300}),
        ("adam-w48-e75-k4", {"width": 48, "epochs": 75, "sqrt_steps": 4}),
    ],
)
def test_reference_programs_are_generated_byte_for_byte(shared, name, settings):
    assert program_bytes(build_mlp(MlpSettings(**settings))) == read_input(
        reference_path(shared, name), 8 * MIB
    )


def test_all_published_scores_are_derived(shared):
    runs = reference(shared, "published-scores.json")
    assert len(runs) == 18
    for run in runs:
        settings = MlpSettings(
            **{key: run[key] for key in ("optimizer", "features", "width", "epochs", "batch", "seed")},
            train=run["n_train"],
            test=run["n_test"],
            rate=run["learning_rate"],
            sqrt_steps=run["nr_iterations"] or 12,
        )
        score = score_program(build_mlp(settings))
        for key in ("energy_fj", "cycles", "peak_allocated_scratch_bytes"):
            assert getattr(score, key) == run[key]


def test_the_published_adam_program_differs_only_where_its_pow_rounded_otherwise(shared):
    ours = build_mlp(MlpSettings(sqrt_steps=8))
    theirs = load_program(reference_path(shared, "seed-adam-w32-e100-k8"))
    changed = [a.dst[:2] for a, b in zip(ours.body, theirs.body, strict=True) if a != b]
    assert changed == [("bc", index) for index in (28, 60, 447, 867, 1247, 1495, 3385)]
    assert (ours.regions, ours.metadata) == (theirs.regions, theirs.metadata)


@pytest.mark.parametrize("settings", [{"sqrt_steps": 8}, TINY | {"optimizer": "sgd", "epochs": 1}])
def test_the_profile_lists_the_seven_training_nests(settings):
    nests = score_program(build_mlp(MlpSettings(**settings))).profile.nests
    results = [
        nest.label.split(" → ")[1].split(",")[0] for nest in nests if nest.label.startswith("epoch / batch")
    ]
    assert len(results) == 7
    assert [results[index] for index in (0, 1, 2, 3, 5, 6)] == ["h", "d2", "d1", "w1", "w2", "b2"]
    assert len(nests) < 80


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "Adam"}, "mlp.optimizer"),
        ({"batch": 30}, "mlp.batch.*divisor of train"),
        ({"batch": 0}, "mlp.batch"),
        ({"width": 2.5}, "mlp.width"),
        ({"epochs": True}, "mlp.epochs"),
        ({"rate": float("nan")}, "mlp.rate"),
        ({"rate": "fast"}, "mlp.rate"),
        ({"seed": -1}, "mlp.seed"),
        ({"sqrt_steps": 0}, "mlp.sqrt_steps"),
        ({"stream_queries": "yes"}, "mlp.stream_queries"),
        ({"epochs": 10**6}, "literals"),
        ({"optimizer": "sgd", "train": 10**8}, "the chip has"),
        ({"optimizer": "sgd", "epochs": 2**31 - 1, "train": 10**6}, "2.58 instructions"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(TilewrightError, match=message):
        check_mlp(MlpSettings(**settings))
