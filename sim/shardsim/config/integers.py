"""Arithmetic on whole numbers."""

import math


def ceil_div(amount: int, unit: int) -> int:
    """Returns `amount / unit`, rounded up."""
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    """Returns the smallest multiple of `unit` that is at least `amount`."""
    return ceil_div(amount, unit) * unit


def divisors(number: int) -> list[int]:
    """Returns the divisors of `number` in ascending order."""
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def largest_divisor(number: int, limit: int) -> int:
    """Returns the largest divisor of `number` that is at most `limit`, or 1 if none is."""
    return max(d for d in divisors(number) if d <= max(limit, 1))
