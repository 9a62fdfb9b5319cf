"""The probabilities of classes from those of their pairs, rounded as libsvm rounds them.

This is the second method of Wu, Lin and Weng (2004), which minimises p'Qp a class at a time.
"""

from libc.math cimport exp, fabs

from sparsewire._native.common.memory cimport hold

import numpy as np

cdef double LEAST = 1e-7  # of a pair's probabilities


def couple(logits, size_t classes):
    """`logits` has, for each pair of classes in order, the log odds of its second class."""
    cdef size_t pairs = classes * (classes - 1) // 2, rows = len(logits), row
    if classes < 2 or logits.shape != (rows, pairs):
        raise ValueError("each pair of classes needs a column")
    held, result = [], np.full((rows, classes), 1.0 / classes)
    cdef const double* odds = <double*>hold(np.require(logits, np.float64, "CA"), held)
    cdef double* shares = <double*>hold(result, held)
    cdef double* Q = <double*>hold(np.empty((classes + 1, classes)), held)
    with nogil:
        for row in range(rows):
            fill_matrix(odds + row * pairs, classes, Q)
            minimise(Q, classes, shares + row * classes, Q + classes * classes)
    return result


cdef void fill_matrix(const double* odds, size_t n, double* Q) noexcept nogil:
    cdef size_t one, other
    cdef double small, wins, loses
    for one in range(n):
        Q[one * n + one] = 0
    for one in range(n):
        for other in range(one + 1, n):
            small = exp(-fabs(odds[0]))
            wins = min(max((small if odds[0] >= 0 else 1.0) / (1 + small), LEAST), 1 - LEAST)
            loses = 1 - wins
            Q[one * n + one] += loses * loses
            Q[other * n + other] += wins * wins
            Q[one * n + other] = Q[other * n + one] = -loses * wins
            odds += 1


cdef void minimise(const double* Q, size_t n, double* p, double* slopes) noexcept nogil:
    cdef size_t one, other, _round
    cdef double value, error, step, own
    for _round in range(max(<size_t>100, n)):
        value = error = 0
        for one in range(n):
            slopes[one] = 0
            for other in range(n):
                slopes[one] += Q[one * n + other] * p[other]
            value += p[one] * slopes[one]
        for one in range(n):
            error = max(error, fabs(slopes[one] - value))
        if error < 0.005 / n:
            return
        for one in range(n):
            own = Q[one * n + one]
            step = (value - slopes[one]) / own
            p[one] += step
            value = (value + step * (step * own + 2 * slopes[one])) / (1 + step) / (1 + step)
            for other in range(n):
                slopes[other] = (slopes[other] + step * Q[one * n + other]) / (1 + step)
                p[other] /= 1 + step
