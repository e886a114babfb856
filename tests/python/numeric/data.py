"""Kinds of inputs and weights. Each is a function of a NumPy generator and a shape."""

import numpy as np


def normal(rng, shape):
    return rng.standard_normal(shape)


def positive(rng, shape):
    return rng.random(shape) + 0.5


def whole(rng, shape):
    return rng.integers(-4, 5, shape)


def ones(rng, shape):
    return np.ones(shape)


def zeros(rng, shape):
    return np.zeros(shape)


def flat(rng, shape):
    return np.full(shape, rng.choice([0.02, 0.1, 0.7, -3.3]))


def part(rng, shape):
    """True in the first half of one axis."""
    axis = rng.integers(len(shape))
    half = np.arange(shape[axis]) < shape[axis] / 2
    return np.broadcast_to(half.reshape(-1, *[1] * (len(shape) - 1 - axis)), shape)


def mask(rng, shape):
    return part(rng, shape) if rng.random() < 0.5 else rng.random(shape) < rng.choice([0.1, 0.5, 0.95])


def holes(rng, shape):
    return normal(rng, shape) * mask(rng, shape)


def quiet_beside_loud(rng, shape):
    return rng.choice([normal, positive])(rng, shape) * np.where(
        part(rng, shape), 1, rng.choice([1e-2, 1e-4, 1e-7])
    )


def with_one_of(rng, shape, specials, count=1):
    array = normal(rng, shape)
    if array.size:
        array.flat[rng.integers(array.size, size=count)] = rng.choice(specials, count)
    return array


def outlier(rng, shape):
    return with_one_of(rng, shape, [1e3, -3e4, 1e8, -1e15])


def not_finite(rng, shape):
    return with_one_of(rng, shape, [np.inf, -np.inf, np.nan], rng.integers(1, 3))


def tiny(rng, shape):
    return normal(rng, shape) * rng.choice([1e-6, 1e-15, 1e-25, 1e-37])


def far_apart(rng, shape):
    """Reaches the tails of exp."""
    return normal(rng, shape) * 45


def off_centre(rng, shape):
    return normal(rng, shape) + rng.choice([30, -1000])


def opposite_bytes(rng, shape):
    """Far above 128 in the first half of each column, and far below in the second."""
    return 128 + rng.integers(120, 128, shape) * np.sign(shape[0] / 2 - np.arange(shape[0]))[:, None]


INPUTS = [
    normal,
    normal,
    normal,
    positive,
    whole,
    mask,
    holes,
    flat,
    zeros,
    quiet_beside_loud,
    outlier,
    not_finite,
    tiny,
    far_apart,
    off_centre,
]
WHOLE_INPUTS = [whole, mask, mask, ones]

# Weights have the shape [depth, columns].


def trained(rng, shape):
    return normal(rng, shape) / np.sqrt(shape[0])


def equal_columns(rng, shape):
    return np.repeat(trained(rng, (shape[0], 1)), shape[1], 1)


def sparse(rng, shape):
    return normal(rng, shape) * (rng.random(shape) < 0.1)


def sparse_whole(rng, shape):
    return np.rint(sparse(rng, shape) * 2)


def banded(rng, shape):
    """Like a bank of mel filters."""
    distance = abs(np.arange(shape[0])[:, None] - np.linspace(0, shape[0] - 1, shape[1]))
    return np.maximum(1 - distance / rng.uniform(1.5, 4), 0)


def blocks(rng, shape):
    own = (np.arange(shape[0]) * 2 // shape[0])[:, None] == np.arange(shape[1]) * 2 // shape[1]
    return trained(rng, shape) * own


WEIGHTS = [trained, trained, equal_columns, sparse, banded, banded, blocks, flat, zeros, whole]
WHOLE_WEIGHTS = [whole, ones, ones, sparse_whole]
LOOK_TRAINED = (trained, equal_columns)
