"""Checks how quantities are written where one unit gives way to the next."""

import pytest

from shardsim.report.units import duration, energy, size


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [
        (energy, 999.4, "999 uJ"),
        (energy, 999.5, "1 mJ"),
        (energy, 999.6, "1 mJ"),
        (energy, 999_400, "999 mJ"),
        (energy, 999_500, "1 J"),
        (size, 999.4, "999 B"),
        (size, 999.5, "1 kB"),
        (size, 999_500, "1 MB"),
        (duration, 999.6, "999.6 ns"),
        (duration, 999.96, "1000 ns"),
        (duration, 1000, "1 us"),
    ],
)
def test_rounding_up_to_a_thousand_shows_no_exponent(show, value, text):
    assert show(value) == text


@pytest.mark.parametrize(
    ("show", "value", "text"),
    [(energy, 999.6e6, "1,000 J"), (size, 1.2e15, "1,200 TB"), (duration, 1.2e13, "12,000 s")],
)
def test_many_of_the_largest_unit_show_no_exponent(show, value, text):
    assert show(value) == text
