"""Plans for TFLite Micro, held against the real interpreter."""

import random

import pytest
from support.models import (
    EXAMPLE,
    PLAN,
    Net,
    assert_least_arena,
    example,
    make,
    needs_runtime,
    pack,
    run,
    schema,
    tensor_count,
    unpack,
    wasteful,
    with_offsets,
)

from tilewright import TilewrightError
from tilewright.allocator.formats.models.settings import parse_settings
from tilewright.allocator.formats.models.tflite.kernels import ELEMENTWISE
from tilewright.allocator.formats.models.tflite.model import read_tflite
from tilewright.allocator.solve import solve
from tilewright.formats.models.tflite_operators import BUILTINS

pytestmark = needs_runtime

# The head with the runtime's own plan, with ours, and with ours in place.
HEADS = {
    "ad01_int8": (768, 768, 768),
    "audio_preprocessor_int8": (3040, 3040, 3040),
    "dtln_noise_suppression": (1424, 1424, 1424),
    "hello_world_int8": (32, 32, 32),
    "hey_mycroft": (4288, 3840, 3840),
    "keyword_scrambled": (672, 672, 672),
    "kws_ref_model": (16000, 16000, 16000),
    "micro_speech_quantized": (5968, 5968, 5968),
    "person_detect": (55296, 55296, 55296),
    "pretrainedResnet_quant": (49152, 49152, 49152),
    "simple_add_model": (49152, 49152, 32768),
    "trained_lstm_int8": (1536, 1536, 1536),
    "vww_96_int8": (73728, 55296, 55296),
}
BINARY = ("ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "SQUARED_DIFFERENCE", "SUB")


def read(data, **settings):
    return read_tflite(data, "model", None, parse_settings(**settings))


def plan(data, **settings):
    model = read(data, **settings)
    addresses = solve(model.problem, 2).addresses
    return model.evaluate_plan(addresses), model.placed_bytes(addresses)


def assert_harmless(data, capfd, **settings):
    """The computed heads are the real ones, the arena does not grow, and the outputs stay."""
    arena, planned = plan(data, **settings)
    (head, total, outputs), (new_head, new_total, new_outputs) = run(data, capfd), run(planned, capfd)
    assert (arena.head_before, arena.head_after) == (head, new_head)
    assert total - new_total == head - new_head >= 0
    assert new_outputs == outputs
    assert arena.written == (planned != data) == (new_head < head)
    assert read(planned, **settings).violations() == []
    return arena


@pytest.mark.parametrize("name", HEADS)
def test_reference_models(shared, capfd, name):
    data = (shared / f"tile/reference/models/{name}.tflite").read_bytes()
    apart, in_place = assert_harmless(data, capfd), assert_harmless(data, capfd, in_place=True)
    assert (apart.head_before, apart.head_after, in_place.head_after) == HEADS[name]
    if name == "audio_preprocessor_int8":  # It has custom operators.
        assert apart.total_before is apart.total_after is None
    else:
        assert_least_arena(data, apart.total_before)
        assert_least_arena(plan(data)[1], apart.total_after)

    # Where the last layers hide even a wrong plan, they are cut off until it shows.
    while not is_a_wrong_plan_noticed(data, capfd):
        model = unpack(data)
        model.subgraphs[0].operators.pop()
        model.subgraphs[0].outputs = model.subgraphs[0].operators[-1].outputs
        data = pack(model)


def is_a_wrong_plan_noticed(data, capfd):
    """Most models are left unchanged, so this first tries our placement by force."""
    model, right = read(data, in_place=True), run(data, capfd)[2]
    placed = dict(zip(model.indices, solve(model.problem, 2).addresses, strict=False))
    indices = range(tensor_count(data))
    assert run(model.file.with_plan([placed.get(i, -1) for i in indices]), capfd)[2] == right
    wrong = with_offsets(data, [0 if i in placed else -1 for i in indices])
    assert {violation.rule for violation in read(wrong).violations()} == {"overlap"}
    return run(wrong, capfd)[2] != right


def test_no_reference_model_is_left_out(shared):
    models = {path.stem: path for path in shared.glob("tile/reference/models/*.tflite")}
    with pytest.raises(TilewrightError, match="compiled for an Ethos-U"):
        read(models.pop("person_detect_vela").read_bytes())
    assert models.keys() == HEADS.keys()


def test_the_example_is_what_its_generator_makes(capfd):
    assert EXAMPLE.read_bytes() == example()
    arena = assert_harmless(example(), capfd)
    assert (arena.head_before, arena.head_after) == (2048, 1536)


def test_operator_names_are_the_schemas():
    assert all(getattr(schema().BuiltinOperator, name) == code for code, name in BUILTINS.items())


def test_a_plan_changes_nothing_else_and_replaces_an_older_one(shared):
    data = (shared / "tile/reference/models/hey_mycroft.tflite").read_bytes()
    _, planned = plan(data)
    assert planned.endswith(data)
    assert (len(planned) - len(data)) % 256 == 0
    model = unpack(planned)
    assert model.metadata.pop().name == PLAN
    model.buffers.pop()
    assert pack(model) == pack(unpack(data))

    arena, again = plan(planned)
    assert (again, arena.head_before) == (planned, 3840)
    assert "already carries" in arena.reason
    spread = with_offsets(data, [4096 * index for index in range(tensor_count(data))])
    arena, better = plan(spread)
    assert arena.head_before > 200_000 > arena.head_after == 3840
    assert [entry.name for entry in unpack(better).metadata].count(PLAN) == 1


def reduction(name):
    def build(net):
        inputs = [net.input([1, 6, 5, 9]), net.constant([1, 2], "int32")]
        return net.apply(name, inputs, [1, 9], "ReducerOptions")

    return build


def transposed_convolution(net):
    source = net.input([1, 3, 3, 2])
    weights = net.constant([[[[1, 2]] * 2] * 2] * 4, "float32" if net.dtype == "float32" else "int8")
    inputs = [net.constant([1, 6, 6, 4], "int32"), weights, source]
    inputs += [net.constant([1, 2, 3, 4], scale=1 / 256)] * (net.dtype == "int16")
    return net.apply("TRANSPOSE_CONV", inputs, [1, 6, 6, 4], "TransposeConvOptions", strideW=2, strideH=2)


def mirror_pad(net):
    return net.apply(
        "MIRROR_PAD", [net.input([4, 4]), net.constant([[1, 1]] * 2, "int32")], [6, 6], "MirrorPadOptions"
    )


def sum_of_many(net):
    return net.apply("ADD_N", [net.input([8]) for _ in range(5)], [8])


def packed_weights(net):
    source, weights = net.input([2, 16]), net.weights(12, 16)
    net.graph.tensors[weights].type = schema().TensorType.INT4
    return net.apply("FULLY_CONNECTED", [source, weights, -1], [2, 12], "FullyConnectedOptions")


def svdf(net):
    inputs = [net.input([2, 6]), net.weights(24, 6), net.weights(24, 3), net.weights(12)]
    return net.apply("SVDF", [*inputs, net.tensor([2, 72], isVariable=True)], [2, 12], "SVDFOptions", rank=2)


def batched_product(net):
    return net.apply(
        "BATCH_MATMUL", [net.input([2, 4, 6]), net.input([2, 6, 5])], [2, 4, 5], "BatchMatMulOptions"
    )


KERNELS = {
    **{
        f"{name}-{dtype}": (reduction(name), dtype)
        for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")
        for dtype in ("float32", "int8")
    },
    **{
        f"{build.__name__}-{dtype}": (build, dtype)
        for build in (transposed_convolution, mirror_pad, sum_of_many, batched_product)
        for dtype in ("float32", "int8")
    },
    "MEAN-int16": (reduction("MEAN"), "int16"),
    "REDUCE_ALL": (reduction("REDUCE_ALL"), "bool"),
    "transposed_convolution-int16": (transposed_convolution, "int16"),
    "packed_weights": (packed_weights, "int8"),
    "svdf": (svdf, "float32"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_scratch_is_what_the_kernels_ask_for(capfd, name):
    build, dtype = KERNELS[name]
    net = Net(dtype)
    arena = assert_harmless(data := net.finish(build(net)), capfd)
    assert "nothing to gain" in arena.reason
    assert_least_arena(data, arena.total_before, slack=1024)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float32") for name in sorted(ELEMENTWISE)]
    + [
        (name, dtype)
        for name in ("ABS", "ADD", "LEAKY_RELU", "MAXIMUM", "MUL", "SUB", "TANH")
        for dtype in ("int8", "int16")
    ],
)
def test_each_elementwise_kernel_works_in_place(capfd, name, dtype):
    for other, order in (([3, 4, 8], 1), ([4, 1], 1), ([8], -1))[: 3 if name in BINARY else 1]:
        net = Net(dtype)
        inputs = [
            net.input([3, 4, 8], scale=2**-12),
            *([net.input(other, scale=2**-12)] if name in BINARY else []),
        ]
        options = {
            "ADD": "AddOptions",
            "SUB": "SubOptions",
            "MUL": "MulOptions",
            "DIV": "DivOptions",
            "LEAKY_RELU": "LeakyReluOptions",
        }
        output = net.apply(name, inputs[::order], net.tensor([3, 4, 8], scale=2**-15), options.get(name))
        assert assert_harmless(net.finish(output), capfd, in_place=True).written


def grow(net, chance, tensors, length, bodies):
    """Add random operators. `bodies` collects the role and the width of each subgraph that they call."""
    for _ in range(length):
        source = chance.choice(tensors[-3:])
        width = net.shape(source)[1]
        twin = chance.choice([each for each in tensors if net.shape(each) == [4, width]])
        match chance.choice(
            ["dense"] * 4 + ["add", "tanh", "view", "mean"] + ["if", "while"] * (bodies is not None)
        ):
            case "dense":
                made = net.dense(source, chance.randrange(1, 24))
            case "add":
                made = net.apply("ADD", [source, twin], [4, width], "AddOptions")
            case "tanh":
                made = net.apply("TANH", [source], [4, width])
            case "view":
                made = net.apply("RESHAPE", [source], [4, width])
            case "mean":
                made = net.apply(
                    "MEAN", [source, net.constant([1], "int32")], [4, 1], "ReducerOptions", keepDims=True
                )
            case "if":
                number = 1 + len(bodies)
                bodies += [("branch", width)] * chance.randint(1, 2)
                condition = net.graph.inputs[0]
                made = net.apply(
                    "IF",
                    [condition, source],
                    [4, width],
                    "IfOptions",
                    thenSubgraphIndex=number,
                    elseSubgraphIndex=len(bodies),
                )
            case "while":
                number = 1 + len(bodies)
                bodies += [("condition", width), ("body", width)]
                inputs = [net.constant([0.0]), source]
                made = net.apply(
                    "WHILE",
                    inputs,
                    [4, width],
                    "WhileOptions",
                    condSubgraphIndex=number,
                    bodySubgraphIndex=number + 1,
                )
                net.graph.operators[-1].outputs.insert(0, net.tensor([1]))
        tensors.append(made)
    return tensors


def random_model(seed):
    chance, net = random.Random(seed), Net()
    bodies = [] if seed % 2 else None
    net.input([1], "bool")
    tensors = grow(net, chance, [net.input([4, 9]), net.input([4, 5])], 14, bodies)
    data = net.finish(*{tensors[-1], *chance.sample(tensors[2:], 2)})
    for role, width in bodies or ():
        net.begin()
        count = [net.input([1])] if role != "branch" else []
        source = net.input([4, width])
        if role == "condition":
            data = net.finish(net.apply("LESS", [*count, net.constant([3.0])], net.tensor([1], "bool")))
        else:
            result = net.dense(grow(net, chance, [source], 2, None)[-1], width)
            counted = [net.apply("ADD", [each, net.constant([1.0])], [1], "AddOptions") for each in count]
            data = net.finish(*counted, result)
    return data


def test_random_models_with_branches_and_loops(capfd):
    gains = [
        (seed % 2, in_place)
        for seed in range(24)
        for in_place in (False, True)
        if assert_harmless(random_model(seed), capfd, in_place=in_place).written
    ]
    assert len(set(gains)) == 4


def test_the_whole_arena_of_random_models():
    for seed in range(12):
        arena, planned = plan(random_model(seed))
        assert_least_arena(planned, arena.total_after)


def test_a_plan_means_the_same_to_runtimes_that_restart_the_list_for_each_subgraph():
    tried = 0
    for seed in range(1, 24, 2):
        model = read(plan(random_model(seed), in_place=True)[1])
        for subgraph in model.file.subgraphs[1:] if model.file.plan else ():
            for index in set(subgraph.tensors) & set(model.indices):
                assert model.file.plan[index] == model.file.plan[index - subgraph.tensors.start] == -1
                tried += 1
    assert tried


def test_an_unknown_kernel_needs_its_scratch_stated():
    net = Net("int8")
    data = net.finish(net.apply("Mine", [wasteful(net)], [64, 4]))
    arena, planned = plan(data)
    assert planned == data
    assert "--scratch Mine=0" in arena.reason
    assert plan(data, scratch={"Mine": 0})[0].head_after == 1536
    assert "nothing to gain" in plan(data, scratch={"Mine": "1MiB"})[0].reason


def test_stated_scratch_gets_a_gap():
    model = read(example(), scratch={"FULLY_CONNECTED": 200, "FULLY_CONNECTED@2": 0, "CONV": 1})
    scratch = {buffer.label: buffer.size for buffer in model.problem.buffers[5:]}
    assert scratch == {f"scratch:FULLY_CONNECTED@{number}": 208 for number in (0, 1, 3)}
    assert model.evaluate_plan(solve(model.problem, 2).addresses).head_after == 1536
    assert model.warnings == [
        "The scratch for CONV is not applied: no operator has that name. The model has FULLY_CONNECTED."
    ]


def outside_data(net, output):
    net.model.buffers.append(make("Buffer", offset=64, size=8))


def compressed(net, output):
    net.model.metadata = [make("Metadata", name="COMPRESSION_METADATA")]


def unmarked_state(net, output):
    net.apply("ADD", [output, net.tensor([64, 4])], [64, 4])


def ring(net, output):
    net.apply("CIRCULAR_BUFFER", [output], [64, 4])


def late_size(net, output):
    net.apply("GATHER", [output, net.constant([0], "int32")], net.tensor([1, 1], shapeSignature=[1, -1]))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (outside_data, "outside its FlatBuffer"),
        (compressed, "compressed"),
        (unmarked_state, "read before it is written"),
        (ring, "relies on where"),
        (late_size, "only at run time"),
    ],
)
def test_a_model_that_a_plan_might_harm_is_unchanged(change, reason):
    net = Net("int8")
    change(net, output := wasteful(net))
    arena, planned = plan(data := net.finish(output))
    assert planned == data
    assert reason in arena.reason


def test_a_carried_plan_with_variables_is_reported_and_kept(shared):
    data = (shared / "tile/reference/models/dtln_noise_suppression.tflite").read_bytes()
    spread = with_offsets(data, [4096 * index for index in range(tensor_count(data))])
    assert {violation.rule for violation in read(spread).violations()} == {"variable"}
    assert plan(spread)[1] == spread


def test_impossible_models_are_refused():
    def refusal(shape, operator="RELU", *options):
        net = Net()
        data = net.finish(net.apply(operator, [net.input(shape)], [1], *options))
        with pytest.raises(TilewrightError) as caught:
            read(data)
        return str(caught.value)

    assert "2 GiB or more" in refusal([1 << 30, 1 << 30])
    assert "no fixed size" in refusal([-1, -4])
    assert "without end" in refusal([1], "IF", "IfOptions")
    assert "names no subgraph" in refusal([1], "WHILE")
