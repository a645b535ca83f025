"""Tapes and labels from users' files, and the tape of an MNIST draw."""

from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import TilewrightError
from tilewright.formats.arrays import MAX_ARRAY_BYTES, is_archive, read_array, read_member

MAX_TAPE_WORDS = MAX_ARRAY_BYTES // 4
_MAX_IMAGE_SIDE = 1024
_DIGITS = 10
_RESIZE_BATCH_PIXELS = 1 << 18
_IMAGE_NAMES = ("pixels", "x_train", "X_train", "train_images", "train_x", "images", "x", "X", "data")
_LABEL_NAMES = ("y_train", "Y_train", "train_labels", "train_y", "labels", "y", "Y", "target", "targets")


def read_tape(path: Path) -> NDArray[np.uint32]:
    """The words in a `.npy` file, in row-major order."""
    return as_words(read_array(path), str(path))


def as_words(values: NDArray[Any], name: str) -> NDArray[np.uint32]:
    """float32 values as their bits, and integers that fit int32 or uint32. It copies only when it must."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "iuf" and size == 4:
        return np.require(values, values.dtype.newbyteorder("="), ["C", "A"]).ravel().view(np.uint32)
    if kind not in "biu":
        raise TilewrightError(
            f"{name}: holds values of type {values.dtype.name}, and a tape is 32-bit words. "
            "Convert it to float32, int32 or uint32."
        )
    values = values.ravel()
    if size > 4 and (unfit := (values < -(1 << 31)) | (values >= 1 << 32)).any():
        index = int(unfit.argmax())
        raise TilewrightError(f"{name}, word {index}: {values[index]} does not fit 32 bits. Correct it.")
    return values.astype(np.uint32)


def read_labels(path: Path) -> NDArray[np.int64]:
    """The labels in a `.npy` or IDX file."""
    return _as_labels(read_array(path), str(path), 1 << 32)


def measure_accuracy(output: NDArray[np.uint32], labels: NDArray[np.int64], name: str) -> dict[str, int]:
    """How many of the words that a program sent equal their labels, which are called `name` in messages."""
    if len(labels) != len(output):
        raise TilewrightError(
            f"{name}: holds {len(labels):,} labels, and the program sends {len(output):,} words. "
            "Give the test labels of the same draw as the tape."
        )
    return {"correct": int(np.count_nonzero(output == labels)), "total": len(labels)}


def mnist_draw(
    images: Path, labels: Path | None, *, seed: int, size: int = 3, train: int = 1000, test: int = 1000
) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    """The tape of one draw from a training set, with images of `size`×`size`, and the labels to be predicted.

    `images` is an IDX or `.npy` file, or a `.npz`, which may hold the labels too. It holds bytes, or floats
    from 0 to 1. Images that have the right size already are taken as they are.
    """
    for key, value, least in (("seed", seed, 0), ("size", size, 1), ("train", train, 1), ("test", test, 1)):
        if value < least:
            raise TilewrightError(f"{key}: is {value}. It must be {least} or more.")
    pictures, digits = _read_dataset(images, labels)
    if size > pictures.shape[1]:
        raise TilewrightError(
            f"{images}: its images are {pictures.shape[1]} pixels wide, so they cannot be reduced to {size}. "
            "Lower the size, or give the full-size images."
        )
    if train + test > len(pictures):
        raise TilewrightError(
            f"{images}: has {len(pictures):,} images, too few for {train:,} to train and {test:,} to test. "
            "Draw fewer, or give the training set."
        )
    drawn = np.random.Generator(np.random.PCG64(seed)).permutation(len(pictures))[: train + test]
    batch = max(1, _RESIZE_BATCH_PIXELS // pictures[0].size)
    batches = (pictures[drawn[start : start + batch]] for start in range(0, len(drawn), batch))
    pixels = np.concatenate([_resize(_scale(each, str(images)), size) for each in batches]).view(np.uint32)
    tape = np.concatenate(
        [pixels[:train].ravel(), digits[drawn[:train]].astype(np.uint32), pixels[train:].ravel()]
    )
    return tape, digits[drawn[train:]]


def _as_labels(values: NDArray[Any], name: str, classes: int) -> NDArray[np.int64]:
    if sum(size != 1 for size in values.shape) > 1:
        shape = "×".join(map(str, values.shape))
        raise TilewrightError(
            f"{name}: is a {shape} array. Give one label per example, in one row or column."
        )
    values = values.ravel()
    with np.errstate(all="ignore"):
        numbers = values.astype(np.float64)
        unfit = ~((numbers >= 0) & (numbers < classes) & (numbers == np.trunc(numbers)))
    if unfit.any():
        index = int(unfit.argmax())
        raise TilewrightError(
            f"{name}, label {index}: {values[index]} is not a whole number from 0 to {classes - 1}. "
            "Correct it."
        )
    return values.astype(np.int64)


def _read_dataset(images: Path, labels: Path | None) -> tuple[NDArray[Any], NDArray[np.int64]]:
    def read(path: Path, names: tuple[str, ...]) -> NDArray[Any]:
        return read_member(path, names) if is_archive(path) else read_array(path)

    if labels is None and not is_archive(images):
        raise TilewrightError(
            f"{images}: is not a .npz archive, so it holds no labels. Give the labels file too."
        )
    pictures = _as_squares(read(images, _IMAGE_NAMES), str(images))
    digits = _as_labels(read(labels or images, _LABEL_NAMES), str(labels or images), _DIGITS)
    if len(digits) != len(pictures):
        raise TilewrightError(
            f"{images} has {len(pictures):,} images, but {labels or images} has {len(digits):,} labels. "
            "Give the two files of one set."
        )
    return pictures, digits


def _as_squares(values: NDArray[Any], name: str) -> NDArray[Any]:
    """One square per image, whether they come flat or with an axis for their one channel."""
    sides = [size for size in values.shape[1:] if size != 1]
    side = isqrt(prod(sides))
    if values.ndim < 2 or not 1 <= side <= _MAX_IMAGE_SIDE or sides not in ([], [side * side], [side, side]):
        raise TilewrightError(
            f"{name}: has the shape {values.shape}. "
            f"Give square grey images, up to {_MAX_IMAGE_SIDE} pixels wide."
        )
    return values.reshape(len(values), side, side)


def _scale(pictures: NDArray[Any], name: str) -> NDArray[np.float32]:
    brightest = 1 if pictures.dtype.kind in "fb" else 255
    # Resizing can round a white pixel to just above 1.
    if not ((pictures >= 0) & (pictures <= brightest * 1.001)).all():
        raise TilewrightError(
            f"{name}: has {pictures.dtype.name} pixels that are not from 0 to {brightest}. "
            "Save them as uint8, or as floats from 0 to 1."
        )
    return pictures.astype(np.float32) / np.float32(brightest)


def _resize(pictures: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Average by area, rows first, rounding the running sum after each term so that every host agrees."""
    side = pictures.shape[1]
    if side == size:
        return pictures
    for _ in range(2):
        sums = np.zeros((len(pictures), size, pictures.shape[2]), np.float32)
        for out in range(size):
            for line in range(side * out // size, -(-side * (out + 1) // size)):
                overlap = min(side * (out + 1), size * (line + 1)) - max(side * out, size * line)
                sums[:, out] = sums[:, out] + pictures[:, line] * np.float64(np.float32(overlap / side))
        pictures = sums.swapaxes(1, 2)
    return pictures
