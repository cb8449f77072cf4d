"""Rounds sizes to multiples and to powers of two. A size that is one already stays as it is."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def next_power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def previous_power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)
