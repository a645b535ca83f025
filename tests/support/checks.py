"""Subjects for replay, made from arrays of Python's own integers."""

import random

import numpy as np
from support.layers import true_requantized, true_sums

from tilewright import schemas
from tilewright.arithmetic.elements import OBJECT, convert, narrowest_type
from tilewright.arithmetic.layer import Layer, Parameter
from tilewright.arithmetic.systems import INT32
from tilewright.formats.matrices.source import stored_shape
from tilewright.formats.units import MIB
from tilewright.replay.check import Resources, Subject, check
from tilewright.store.expression import Expression


def integers(shape, bits, seed=0):
    """From −2^bits to 2^bits − 1."""
    choose = random.Random(f"{shape} {seed}")
    values = [choose.getrandbits(bits + 1) - (1 << bits) for _ in range(int(np.prod(shape)))]
    return np.array(values, object).reshape(shape)


def reduced(values, system):
    return np.asarray(np.frompyfunc(system.reduce, 1, 1)(np.asarray(values).astype(object)), object)


def elements(values, system):
    values = np.asarray(values)
    if values.dtype == system.dtype:
        return values
    values = reduced(values, system)
    return convert(values, system.dtype or narrowest_type(values.min(), values.max()))


def put(store, values, system=INT32, chunk_bytes=None):
    values = elements(values, system)
    return store.put(stored_shape(values.shape), [values.ravel()], chunk_bytes, dtype=values.dtype)


def integers_of(tensor):
    return convert(np.concatenate(list(tensor.pieces())), OBJECT).reshape(tensor.shape)


def truth(left, right, system=INT32, how=None, **offsets):
    """What a claim should be."""
    sums = reduced(true_sums(left, right, **offsets), system)
    return requantized(sums, how) if how else sums


def requantized(sums, how):
    scale, zero_point = (
        each.values[:, None] if each.values.ndim > 1 else each.values for each in (how.scale, how.zero_point)
    )
    return true_requantized(sums, scale, zero_point, how.limits, how.rounding)


def parameter(name, values, system):
    """In a stack, values of the shape [matrices, 1, columns] are each matrix's own."""
    shape = (len(values), -1) if np.ndim(values) > 2 and name != "left_zero" else -1
    return Parameter(elements(np.reshape(values, shape), system))


def subject_of(
    store, left, right, claim=None, system=INT32, how=None, offsets=None, chunk_bytes=None, **settings
):
    """`offsets` are zero points and bias, as `true_sums` takes them. `how` is a requantization."""
    offsets = offsets or {}
    parameters = {name: parameter(name, values, system) for name, values in offsets.items()}
    expression = Expression.of(
        *(put(store, operand, system, chunk_bytes) for operand in (left, right)),
        system,
        left_shape=np.shape(left),
        right_shape=np.shape(right),
        layer=Layer(**parameters, requantize=how),
    )
    results = [truth(left, right, system, **offsets)] if how else []
    results.append(truth(left, right, system, how, **offsets) if claim is None else claim)
    tensors = (put(store, result, system, chunk_bytes) for result in results)
    return Subject(expression, *tensors, **{"claim_name": "claim.npy"} | settings)


def resources(subject, threads=1, memory=16 * MIB):
    return Resources(memory, threads, subject.sums.store.directory)


def checked(subject, threads=1, notes=None, **options):
    outcome = check(subject, resources(subject, threads), notes, **options)
    schemas.validate("replay", outcome.document(), "replay.json")
    return outcome
