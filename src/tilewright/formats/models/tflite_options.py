"""The options of TFLite's built-in operators, under the schema's names."""

from typing import Any

from tilewright.formats.models.flatbuffer import FlatBufferTable

SAME, VALID = 0, 1
ACTIVATIONS = ("NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT")

Options = dict[str, Any]

_WINDOW = "padding:b stride_w:i stride_h:i"
_ACTIVATION = "fused_activation_function:b"
_DILATION = "dilation_w_factor:i dilation_h_factor:i"
_POOL = (5, f"{_WINDOW} filter_width:i filter_height:i {_ACTIVATION}")
_REDUCER = (27, "keep_dims:B")
# Each operator's member of the BuiltinOptions union, and its leading fields with their `struct` codes.
_FIELDS = {
    "ADD": (11, f"{_ACTIVATION} pot_scale_int16:B"),
    "AVERAGE_POOL_2D": _POOL,
    "BATCH_MATMUL": (101, "adj_x:B adj_y:B"),
    "CONCATENATION": (10, f"axis:i {_ACTIVATION}"),
    "CONV_2D": (1, f"{_WINDOW} {_ACTIVATION} {_DILATION}"),
    "DEPTHWISE_CONV_2D": (2, f"{_WINDOW} depth_multiplier:i {_ACTIVATION} {_DILATION}"),
    "FULLY_CONNECTED": (8, f"{_ACTIVATION} weights_format:b keep_num_dims:B"),
    "LEAKY_RELU": (75, "alpha:f"),
    "MAX_POOL_2D": _POOL,
    "MEAN": _REDUCER,
    "MUL": (21, _ACTIVATION),
    "PACK": (59, "values_count:i axis:i"),
    "RESIZE_NEAREST_NEIGHBOR": (74, "align_corners:B half_pixel_centers:B"),
    "SOFTMAX": (9, "beta:f"),
    "STRIDED_SLICE": (
        32,
        "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:B",
    ),
    "SUB": (28, f"{_ACTIVATION} pot_scale_int16:B"),
    "UNPACK": (64, "num:i axis:i"),
    "VAR_HANDLE": (111, "container:s shared_name:s"),
}
_DEFAULTS = {
    "dilation_w_factor": 1,
    "dilation_h_factor": 1,
    "pot_scale_int16": 1,
    "container": None,
    "shared_name": None,
}


def read_options(kind: str, operator: FlatBufferTable) -> Options:
    """Every option that is listed for this kind. One that the file leaves out has its default."""
    member, fields = _FIELDS.get(kind, (0, ""))
    table = operator.table(4) if operator.number(3, "B") == member else None
    options: Options = {}
    for number, field in enumerate(fields.split()):
        name, code = field.split(":")
        if table is None or number not in table.fields:
            options[name] = _DEFAULTS.get(name, 0)
        elif code == "s":
            options[name] = table.text(number)
        else:
            options[name] = table.real(number) if code == "f" else table.number(number, code)
    return options
