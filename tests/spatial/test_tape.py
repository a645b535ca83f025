import gzip
import io
import struct
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from tilewright.errors import TilewrightError
from tilewright.spatial.run.tape import measure_accuracy, mnist_draw, read_labels, read_tape

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 28, 28), np.uint8)
DIGITS = np.arange(12, dtype=np.uint8) % 10
DRAW = {"seed": 5, "train": 4, "test": 3}


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()


def idx(array):
    return struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def saved(tmp_path):
    def save(data, name="file"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.array([1, 2**32 - 1], ">u4"), [1, 2**32 - 1]),
        (np.array([-1, 7], np.int32), [2**32 - 1, 7]),
        (np.array([1.0, -0.0], ">f4"), [0x3F800000, 0x80000000]),
        (np.array([0x7F800001], np.uint32).view(np.float32), [0x7F800001]),
        (np.array([-(2**31), 2**32 - 1]), [2**31, 2**32 - 1]),
        (np.array([3], np.uint64), [3]),
        (np.array([-2], np.int8), [2**32 - 2]),
        (np.asfortranarray([[1, 2], [3, 4]], np.uint32), [1, 2, 3, 4]),
        (np.array(9, np.uint32), [9]),
        (np.zeros(0, np.uint32), []),
    ],
)
def test_tapes_keep_their_bits(saved, array, words):
    for data in (npy(array), gzip.compress(npy(array))):
        tape = read_tape(saved(data))
        assert (tape.dtype, tape.tolist()) == (np.uint32, words)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(np.array([1.5])), "float64.*Convert it to float32"),
        (npy(np.array([0, 2**32])), "word 1: 4294967296 does not fit"),
        (npy(np.array([-(2**31) - 1])), "word 0"),
        (npy(np.array([{}])), "pickled objects"),
        (npy(np.array(["a"])), "values of type"),
        (npy(np.arange(9))[:-1], "too short"),
        (npy(np.arange(9)) + b"\0", "goes on after"),
        (npy(np.zeros(1)).replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }"), "the limit of 4 GiB"),
        (b"1,2,3\n", "not a .npy"),
        (b"", "not a .npy"),
    ],
    ids=range(10),
)
def test_bad_tapes_are_explained(saved, data, message):
    with pytest.raises(TilewrightError, match=f"file.*{message}"):
        read_tape(saved(data))


def test_labels(saved):
    for data in (npy(DIGITS), idx(DIGITS), npy(DIGITS[:, None].astype(float))):
        np.testing.assert_array_equal(read_labels(saved(data)), DIGITS.astype(np.int64), strict=True)
    for array, message in [([1, 2.5], "label 1: 2.5"), ([-1], "label 0"), (np.eye(3), "3×3")]:
        with pytest.raises(TilewrightError, match=message):
            read_labels(saved(npy(array)))
    with pytest.raises(TilewrightError, match=r"labels\.npy: holds 2 labels, and the program sends 3"):
        measure_accuracy(np.zeros(3, np.uint32), np.zeros(2, np.int64), "labels.npy")


def resized(image, size):
    """The definition, a scalar at a time."""

    def combine(values, out):
        total = np.float32(0)
        for place, value in enumerate(values):
            weight = np.float32(
                max(0, min(28 * (out + 1), size * (place + 1)) - max(28 * out, size * place)) / 28
            )
            total = np.float32(float(total) + float(weight) * float(value))
        return total

    pixels = image.astype(np.float32) / np.float32(255)
    rows = [[combine(column, out) for column in pixels.T] for out in range(size)]
    return (
        np.array([[combine(row, out) for out in range(size)] for row in rows])
        .view(np.uint32)
        .ravel()
        .tolist()
    )


@pytest.mark.parametrize("size", [1, 3, 9, 28])
def test_a_draw_follows_the_definition(saved, size):
    tape, labels = mnist_draw(saved(idx(IMAGES), "images"), saved(idx(DIGITS), "labels"), size=size, **DRAW)
    order = np.random.Generator(np.random.PCG64(5)).permutation(12)
    train, test = (
        [word for index in part for word in resized(IMAGES[index], size)] for part in (order[:4], order[4:7])
    )
    assert tape.tolist() == train + DIGITS[order[:4]].tolist() + test
    assert (tape.dtype, labels.dtype, labels.tolist()) == (np.uint32, np.int64, DIGITS[order[4:7]].tolist())


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (gzip.compress(idx(IMAGES)), gzip.compress(idx(DIGITS))),
        (npz(x_test=IMAGES[:2], y_test=DIGITS[:2], x_train=IMAGES, y_train=DIGITS), None),
        (npz(images=IMAGES.reshape(12, 784).astype(np.int64), labels=DIGITS), None),
        (npz(images=IMAGES[..., None] / np.float32(255)), npy(DIGITS)),
        (npy(np.asfortranarray(IMAGES)), npz(y=DIGITS)),
    ],
    ids=range(5),
)
def test_every_kind_of_file_gives_the_same_draw(saved, images, labels):
    expected = mnist_draw(saved(idx(IMAGES), "a"), saved(idx(DIGITS), "b"), **DRAW)
    found = mnist_draw(saved(images, "c"), labels and saved(labels, "d"), **DRAW)
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]


@pytest.mark.parametrize(
    ("images", "labels", "settings", "message"),
    [
        (idx(IMAGES), None, {}, "Give the labels file too"),
        (idx(DIGITS), idx(IMAGES), {}, "Give square grey images"),
        (idx(IMAGES), idx(DIGITS[:5]), {}, "12 images, but .* 5 labels"),
        (idx(IMAGES), idx(DIGITS + 1), {}, "label 9: 10"),
        (idx(IMAGES)[:-1], idx(DIGITS), {}, "too short"),
        (b"\0\0\x08\x03" + b"\xff" * 12, idx(DIGITS), {}, "the limit"),
        (idx(IMAGES), idx(DIGITS), {"train": 10}, "too few"),
        (idx(IMAGES), idx(DIGITS), {"size": 29}, "28 pixels wide"),
        (idx(IMAGES), idx(DIGITS), {"seed": -1}, "seed: is -1"),
        (npz(pictures=IMAGES), None, {}, "only pictures"),
        (npz(images=IMAGES.astype(float), labels=DIGITS), None, {}, "not from 0 to 1"),
        (npz(images=np.array([{}]), labels=DIGITS), None, {}, "pickled"),
    ],
    ids=range(12),
)
def test_bad_draws_are_explained(saved, images, labels, settings, message):
    with pytest.raises(TilewrightError, match=message):
        mnist_draw(saved(images, "images"), labels and saved(labels, "labels"), **DRAW | settings)


SMALL = IMAGES[:, :4, :4]


@pytest.mark.parametrize(
    "original",
    [
        npy(DIGITS.astype(np.int64)),
        npy(SMALL),
        idx(SMALL),
        gzip.compress(idx(SMALL), mtime=0),
        npz(x=SMALL, y=DIGITS),
    ],
    ids=range(5),
)
def test_any_bytes_give_a_result_or_our_error(saved, original):
    random = Random(0)
    labels = saved(idx(DIGITS), "labels")
    for _ in range(300):
        data = bytearray(original[: random.choice([None, None, random.randint(1, len(original))])])
        for _ in range(random.randint(0, 3)):
            data[random.randrange(len(data)) % random.choice([16, 80, 10**6])] = random.choice(
                random.randbytes(9) + b"\0019-,("
            )
        path = saved(data)
        with suppress(TilewrightError):
            assert read_tape(path).dtype == np.uint32
        with suppress(TilewrightError):
            assert read_labels(path).ndim == 1
        with suppress(TilewrightError):
            assert len(mnist_draw(path, labels, **DRAW)[0]) == 7 * 9 + 4
