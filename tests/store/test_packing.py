"""Compact chunks hold the same values under the same digests, in less room."""

import numpy as np
import pytest
from support.products import flip_bit

from tilewright.arithmetic.elements import convert
from tilewright.store.sweep import sweep
from tilewright.store.tensors import DamagedTensorError, Store

COUNT = 100_001
RANDOM = np.random.default_rng(0)
INT8 = RANDOM.integers(-128, 128, COUNT)
FULL = RANDOM.integers(-(2**31), 2**31, COUNT)
RARE = RANDOM.random(COUNT) < 0.1

# Values, their type, and the bytes that each may take.
CASES = {
    "int8": (INT8, "<i4", 1),
    "uint8": (INT8 + 128, "<i4", 1),
    "nine bits": (INT8 + 1, "<i4", 2),
    "uint16": (FULL % 65536, "<i8", 2),
    "uint32": (FULL + 2**31, "<u8", 4),
    "full": (FULL, "<i4", 4),
    "one outlier": (np.append(INT8, 2**40), "<i8", 8),
    "zero": (INT8 * 0, "<i4", 0),
    "sparse": (FULL * RARE, "<i4", 0.82),
    "sparse and wide": (INT8 * RARE, "V24", 1.1),
    **{
        f"int8 modulo {modulus}": (INT8.astype(object) % modulus, dtype, 1)
        for modulus, dtype in ((65521, "<i4"), (2**61 - 1, "<i8"), (2**63 + 1000, "<u8"), (2**64, "<u8"))
    },
}


def put(store, values, dtype="<i4", **options):
    return store.put((1, len(values)), [convert(values, np.dtype(dtype))], dtype=dtype, **options)


def bytes_of(tensor):
    return b"".join(piece.tobytes() for piece in tensor.store.open(tensor.root).pieces())


@pytest.mark.parametrize("case", CASES)
def test_values_take_the_room_that_they_need(tmp_path, case):
    values, dtype, room = CASES[case]
    packed = put(Store(tmp_path / "packed"), values, dtype)
    plain = put(Store(tmp_path / "plain"), values, dtype, plain=True)
    assert packed.root == plain.root
    assert bytes_of(packed) == convert(values, np.dtype(dtype)).tobytes()
    assert sum(path.stat().st_size for path in tmp_path.glob("packed/chunks/*/*")) <= room * COUNT + 64
    assert packed.is_zero_chunk(0) == (case == "zero")
    files = [tmp_path / f"plain/chunks/{digest[:2]}/{digest}.bin" for digest in plain.chunk_digests]
    assert b"".join(file.read_bytes() for file in files) == bytes_of(packed)


@pytest.mark.parametrize("chunk_bytes", [5000, 5001, 5004])
def test_chunks_may_split_elements(tmp_path, chunk_bytes):
    tensor = put(Store(tmp_path), INT8[:3000], "<i8", chunk_bytes=chunk_bytes)
    assert bytes_of(tensor) == INT8[:3000].tobytes()


def test_the_type_is_part_of_the_root(tmp_path):
    assert len({put(Store(tmp_path), np.arange(4), dtype).root for dtype in ("<i8", "<u8")}) == 2


@pytest.mark.parametrize("case", ["int8", "sparse", "int8 modulo 65521"])
def test_a_damaged_file_never_gives_other_values_and_is_mended(tmp_path, case):
    store = Store(tmp_path)
    values = CASES[case][0][:3000]
    tensor = put(store, values)
    path, expected = store.chunk_path(tensor.chunk_digests[0]), bytes_of(tensor)
    sound = path.read_bytes()
    for damaged in (b"", sound[:16], sound[:-1], sound[:-8], sound + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(DamagedTensorError, match=path.name):
            bytes_of(tensor)
    noticed = 0
    for position in range(40):
        put(store, values)
        assert path.read_bytes() == sound
        flip_bit(path, position)
        try:
            assert bytes_of(tensor) == expected
        except DamagedTensorError:
            noticed += 1
    assert noticed >= 35


def test_a_plain_chunk_stays_plain(tmp_path):
    store = Store(tmp_path)
    tensor = put(store, INT8)
    put(store, INT8, plain=True)
    path = store.chunk_path(tensor.chunk_digests[0])
    flip_bit(path, 5)
    put(store, INT8)
    assert path.read_bytes() == bytes_of(tensor) == INT8.astype("<i4").tobytes()
    assert sweep(store, {tensor.root}) == (0, 0)
    assert sweep(store, set())[0] == 3
