"""What TFLite Micro's reference kernels do with memory, beyond what a model's file says."""

from collections.abc import Sequence

from tilewright.formats.models.tflite import INT4, INT8, INT16, Operator, Tensor


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VIEWS = _names("RESHAPE SQUEEZE EXPAND_DIMS")
# Each reads an element before it writes the one at the same position, and never looks back.
ELEMENTWISE = _names(
    """ABS ADD CEIL COS DIV ELU EXP FLOOR HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM MINIMUM MUL NEG RELU
    RELU6 ROUND RSQRT SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"""
)
# These work out their output's shape for themselves, whatever the file says.
RESIZING = _names(
    """BATCH_MATMUL BATCH_TO_SPACE_ND DEPTH_TO_SPACE EMBEDDING_LOOKUP GATHER GATHER_ND L2_POOL_2D
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH"""
)
# These rely on where their tensors lie: for state between invocations, or for memory outside the arena.
POSITION_BOUND = _names("CIRCULAR_BUFFER TFLM_DECODE")

_WITHOUT_SCRATCH = (VIEWS | ELEMENTWISE | RESIZING) | _names(
    """ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST
    CONCATENATION CUMSUM DEQUANTIZE DYNAMIC_UPDATE_SLICE EQUAL FILL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL
    IF L2_NORMALIZATION LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MAX_POOL_2D NOT_EQUAL
    PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT_V2
    SHAPE SLICE SOFTMAX SPLIT SPLIT_V STRIDED_SLICE TRANSPOSE UNPACK VAR_HANDLE WHILE ZEROS_LIKE
    SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog
    SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer SignalIrfft SignalOverlapAdd
    SignalPCAN SignalStacker SignalWindow"""
)
_POINTER_BYTES = 8
_LSTM_CELL_STATE = 19


def scratch_requests(operator: Operator, tensors: Sequence[Tensor]) -> list[int] | None:
    """The bytes of each scratch buffer that the reference kernel asks for, or None if that is not known."""
    if operator.kind in _WITHOUT_SCRATCH:
        return []
    inputs = {at: tensors[index] for at, index in enumerate(operator.inputs) if index is not None}
    try:
        return _requests(operator.kind, inputs, tensors[operator.outputs[0]])
    except LookupError:  # The operator lacks an operand or a dimension that its kernel needs.
        return None


def _requests(kind: str, inputs: dict[int, Tensor], output: Tensor) -> list[int] | None:
    accumulators = [4 * output.elements] if inputs[0].type in (INT8, INT16) else []
    match kind:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED":
            return [inputs[1].elements] if inputs[1].type == INT4 else []
        case "TRANSPOSE_CONV" if output.type == INT16:
            widened_bias = [8 * inputs[3].elements] if 3 in inputs and inputs[3].type == INT16 else []
            return [8 * output.elements, *widened_bias]
        case "TRANSPOSE_CONV":
            return [4 * output.elements] if output.type == INT8 else []
        case "MEAN" | "SUM":
            return [*accumulators, 4 * len(inputs[0].shape), 4 * inputs[1].elements]
        case "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            return [4 * len(inputs[0].shape), 4 * inputs[1].elements]
        case "MIRROR_PAD":
            return [4 * len(output.shape)] * 2
        case "ADD_N":
            return [_POINTER_BYTES * len(inputs)]
        case "SVDF":
            return [4 * inputs[0].shape[0] * inputs[1].shape[0], *accumulators]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [inputs[_LSTM_CELL_STATE].elements * inputs[_LSTM_CELL_STATE].element_bytes] * 4
        case "SignalRfft":
            # The output has a real and an imaginary part for each of length / 2 + 1 frequencies.
            return [(output.shape[-1] - 2) * output.element_bytes]
    return None
