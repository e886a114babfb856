"""Arithmetic in float64 that knows, for each element, how far from it a right float32 answer may lie.

A bound comes from the element's own terms, never from its neighbours. It is 0 where float32 is exact, and for
an inf or NaN that must appear. It is infinite where anything may appear, as after an overflow. Callers silence
NumPy's warnings.
"""

from functools import cached_property

import numpy as np

# The most that one rounding to float32 changes a number, as a share of it.
UNIT = 2.0**-24
# What underflow may lose: a few hundred of the smallest steps.
TINY = 2.0**-140
LARGEST = float(np.finfo(np.float32).max)
# A sum of n terms may be off by n roundings, but a longer one than this must be made in blocks.
LONGEST_CHAIN = 2048


class Bounded:
    def __init__(self, value, error=None):
        self.value = np.asarray(value, float)
        self.error = np.zeros(self.value.shape) if error is None else np.asarray(error, float)
        self.shape = self.value.shape

    @cached_property
    def size(self):
        """Magnitudes, with 0 for inf and NaN."""
        return np.where(np.isfinite(self.value), abs(self.value), 0)

    @property
    def low(self):
        return self.value - self.error

    @property
    def high(self):
        return self.value + self.error

    @property
    def unknown(self):
        return self.error == np.inf

    @property
    def may_be_zero(self):
        """Inexact, and of no sure sign."""
        return (abs(self.value) <= self.error) & (self.error > 0)

    def moved(self, move):
        return Bounded(move(self.value), move(self.error))

    def reshape(self, *shape):
        return self.moved(lambda array: array.reshape(*shape))

    def transpose(self, *order):
        return self.moved(lambda array: array.transpose(*order))

    def widened(self, error):
        return settled(self.value, self.error + error)

    def unless(self, unknown):
        return Bounded(self.value, np.where(unknown, np.inf, self.error))

    def __neg__(self):
        return Bounded(-self.value, self.error)

    def __add__(self, other):
        other = lift(other)
        total = rounded(self.value + other.value, self.error + other.error, self.size + other.size)
        for kept, lost in ((self, other), (other, self)):
            # Adding zero changes nothing, and nor does adding a score to a mask of -1e30.
            absorbs = (kept.error == 0) & (abs(lost.value) + lost.error <= kept.size * (UNIT / 4))
            if absorbs.any():
                total = Bounded(np.where(absorbs, kept.value, total.value), np.where(absorbs, 0, total.error))
        return total

    def __sub__(self, other):
        return self + -lift(other)

    def __mul__(self, other):
        other = lift(other)
        value = self.value * other.value
        product = rounded(value, self.size * other.error + (other.size + other.error) * self.error)
        if np.isfinite(value).all():
            return product
        return product.unless(
            np.isinf(self.value) & other.may_be_zero | np.isinf(other.value) & self.may_be_zero
        )

    def __truediv__(self, other):
        other = lift(other)
        value = self.value / other.value
        spread = self.error + np.where(np.isfinite(value), abs(value), 0) * other.error
        error = np.where(spread == 0, 0, spread / (abs(other.value) - other.error))
        # Only a literal zero has a sure sign.
        either_sign = np.isinf(value) & (other.value == 0) & (other.shape != ())
        return rounded(value, error).unless(other.may_be_zero | either_sign)


def lift(number):
    return number if isinstance(number, Bounded) else Bounded(np.float32(number))


def settled(value, error):
    """Gives up on what may overflow, and on whatever has no bound."""
    fits = abs(value) + error <= LARGEST
    if fits.all():
        return Bounded(value, error)
    must_appear = ~np.isfinite(value) & np.isfinite(error)
    return Bounded(value, np.where(fits, error, np.where(must_appear, 0, np.inf)))


def rounded(value, error, size=None):
    """After one operation, which is exact if its operands are and its result is a round number."""
    size = np.where(np.isfinite(value), abs(value), 0) if size is None else size
    exact = (error == 0) & (np.rint(value * 64) == value * 64) & (np.float32(value) == value)
    return settled(value, np.where(exact, 0, error + 2 * UNIT * (size + error) + TINY))


def between(value, low, high, unknown):
    same = (low == value) & (high == value) | np.isnan(low) & np.isnan(value) & np.isnan(high)
    error = np.where(same, 0, np.maximum(abs(high - value), abs(value - low)))
    return settled(value, np.where(unknown, np.inf, error))


def monotone(function, x, roundings=0):
    """A function that only rises or only falls, and that is right to within so many roundings."""
    if x.error.any():
        y = between(function(x.value), function(x.low), function(x.high), x.unknown)
    else:
        y = settled(function(x.value), x.error)
    return y.widened((roundings * UNIT * y.size + TINY) * (y.value != 0)) if roundings else y


def maximum(a, b):
    values = (np.maximum(a.value, b.value), np.maximum(a.low, b.low), np.maximum(a.high, b.high))
    return between(*values, a.unknown | b.unknown)


def minimum(a, b):
    return -maximum(-a, -b)


def largest(x, axes):
    values = (each.max(axes, keepdims=True, initial=-np.inf) for each in (x.value, x.low, x.high))
    return between(*values, x.unknown.any(axes, keepdims=True))


def is_rough(x):
    return (np.rint(x.size) != x.size) | (x.error != 0)


def summed(value, error, mass, terms, whole):
    """A sum in any order, of terms whose magnitudes add up to `mass`."""
    exact = (mass + error == 0) | whole & (mass <= 2**24)
    rounding = (min(terms, LONGEST_CHAIN) + 4) * UNIT * (mass + error) + TINY
    return settled(value, np.where(mass > LARGEST, np.inf, np.where(exact, error, error + rounding)))


def total(x, axes):
    value, error, mass = (each.sum(axes, keepdims=True) for each in (x.value, x.error, x.size))
    return summed(value, error, mass, count_of(x, axes), ~is_rough(x).any(axes, keepdims=True))


def count_of(x, axes):
    return int(np.prod([x.shape[axis] for axis in axes]))


def mean(x, axes):
    return total(x, axes) / count_of(x, axes)


def product(a, b, shortcut=0, start=None):
    """Matrices. A shortcut adds that share of the norm of an element's row times the norm of its column.

    `start` is a bias that the caller will add, and that an engine's sum may begin with.
    """
    value, mass = a.value @ b.value, a.size @ b.size
    error = a.error @ b.size if a.error.any() else np.zeros(value.shape)
    if b.error.any():
        error = error + (a.size + a.error) @ b.error
    if shortcut:
        rows = np.linalg.norm(a.size + a.error, axis=-1, keepdims=True)
        error = error + shortcut * rows * np.linalg.norm(b.size, axis=-2, keepdims=True)
    whole = False if is_rough(b).any() else is_rough(a) @ b.size == 0
    if start is not None:
        mass, whole = mass + start.size * (mass > 0), whole & ~is_rough(start)
    result = summed(value, error, mass, a.shape[-1], whole)
    if np.isfinite(value).all():
        return result
    return result.unless(
        np.isinf(a.value) * 1.0 @ b.may_be_zero + a.may_be_zero * 1.0 @ np.isinf(b.value) > 0
    )


def less(a, b):
    """Truths are 0 and 1, with an error of 1 where the bounds do not decide."""
    undecided = ((a.high < b.low) != (a.low < b.high)) | a.unknown | b.unknown
    return Bounded(a.value < b.value, undecided)


def equal(a, b):
    error = a.error + b.error
    return Bounded(a.value == b.value, (error > 0) & (abs(a.value - b.value) <= error) | (error == np.inf))


def choose(condition, a, b):
    first = condition.value != 0
    value, error = np.where(first, a.value, b.value), np.where(first, a.error, b.error)
    either = abs(a.value - b.value) + a.error + b.error
    return settled(value, np.where(condition.error == 0, error, either))


def perhaps_half(x):
    """A float16 value, which an engine may round or may keep in float32."""
    exact = (x.error == 0) & (np.float16(x.value) == x.value)
    error = np.where(exact, 0, x.error + 2.0**-11 * (x.size + x.error) + 2.0**-25)
    return settled(x.value, error).unless(x.size + x.error > 65504)


def excess(found, expected):
    """Each element's error over its bound, so that more than 1 is wrong."""
    found = found.astype(float)
    same = (found == expected.value) | np.isnan(found) & np.isnan(expected.value)
    ratio = abs(found - expected.value) / expected.error
    return np.where(same | expected.unknown, 0, np.where(np.isnan(ratio), np.inf, ratio))
