"""Formats numbers, and keeps names from users and drivers harmless wherever they are shown."""

import re

# Control characters but for tab and line feed, and the marks that reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def one_line(text: str) -> str:
    return text if text.isprintable() else re.sub("[\t\n]", " ", printable(text))


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    line, half = one_line(text), (most - 1) // 2
    return line if len(line) <= most else f"{line[:half]}…{line[-half:]}"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{rate(seconds / size)} {unit}"
    return f"{rate(seconds * 1e6)} µs"


def rate(value: float) -> str:
    """Three significant digits or more, and two for a value below 0.1."""
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}" if value >= 0.1 else f"{value:.2g}"


def percent(share: float) -> str:
    return f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"


def times(ratio: float) -> str:
    return f"{rate(ratio)}×"  # noqa: RUF001
