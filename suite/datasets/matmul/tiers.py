"""The validation cases of matmul_gguf.

Runtimes have a kernel for each format, arithmetic and class of row counts, and each is a build.
So `quick` meets those three in pairs, and `full` in every combination.
"""

import itertools
from collections.abc import Iterator, Sequence

from suite.datasets import shapes
from suite.datasets.case import Case
from suite.datasets.matmul.case_type import product
from suite.datasets.matmul.patterns import FEW_TERMS, MODEL, ORDER_FREE, patterns_for
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS

_ONE, _FEW, _MANY = _ROW_CLASSES = (1,), (2, 3, 4, 5, 8), (17, 33, 9, 65, 130)
# Of Q4_0, Q8_0 and Q4_K_M files. `quick` has every combination of these.
_USUAL_FORMATS = ("q4_0", "q8_0", "q4_k", "q6_k")
_WIDTHS = (17, 64, 31, 129, 15, 32, 65, 1, 127, 16, 33, 128, 63)
# By the elements in a block.
_DEPTHS = {32: (96, 1056, 256, 32, 544, 2080, 64), 256: (768, 256, 1280, 512, 2304)}
_LONGEST = 14336


def smoke() -> Iterator[Case]:
    for number, (format, facts) in enumerate(FORMATS.items()):
        arithmetic = ("float32", "int8")[number % 2]
        classes = _quick_classes(format, arithmetic)
        rows = classes[number % len(classes)][0]
        yield product(format, arithmetic, (rows, 3 * facts.elements), 19)
    yield product("q4_0", "float32", (1, 96), 19)
    yield product("q4_0", "float16", (1, 96), 19, FEW_TERMS)


def quick() -> Iterator[Case]:
    for format, arithmetic in itertools.product(FORMATS, ARITHMETICS):
        classes = _quick_classes(format, arithmetic)
        yield from _sizes(format, arithmetic, classes, 1 if arithmetic == "float16" else 3)
        yield from _values(format, arithmetic, classes[-1][0])
        # ggml keeps its Adreno kernels for weights of at least 512 by 512.
        yield from (product(format, arithmetic, (each[0], 512), 512) for each in classes)
    for arithmetic in ("float32", "int8"):
        yield from _shapes("q4_0", arithmetic)
    yield product("q8_0", "int8", (33, 1056), 523)
    yield product("q4_k", "int8", (1, 4096), 4101)


def full() -> Iterator[Case]:
    for format, arithmetic in itertools.product(FORMATS, ARITHMETICS):
        yield from _sizes(format, arithmetic, _ROW_CLASSES, 5)
        for counts in _ROW_CLASSES:
            yield from _values(format, arithmetic, counts[0])
        yield product(format, arithmetic, (257, 256), 33, FEW_TERMS)
    for format in ("q8_0", "q4_k", "q6_k"):
        yield from _shapes(format, "int8")
    # As ggml times them, and large enough for the kernels that it keeps for a model's layers.
    for format, arithmetic, rows in itertools.product(_USUAL_FORMATS, ARITHMETICS, (1, 8, 64)):
        yield product(format, arithmetic, (rows, _LONGEST), 1024)
    yield product("q4_0", "int8", (2099, 4128), 67)


def exhaustive() -> Iterator[Case]:
    yield product("q8_0", "int8", (1, 32768), shapes.BEYOND_INT32 // 32768)


def _quick_classes(format: str, arithmetic: str) -> Sequence[Sequence[int]]:
    """int8 and the floats share out the classes of rows, in another way for each format."""
    if format in _USUAL_FORMATS:
        return _ROW_CLASSES
    number = list(FORMATS).index(format)
    has_one_class = (arithmetic == "int8") == (number % 2 == 0)
    return [each for at, each in enumerate(_ROW_CLASSES) if (at == number % 3) == has_one_class]


def _sizes(
    format: str, arithmetic: str, classes: Sequence[Sequence[int]], each_class: int
) -> Iterator[Case]:
    """Rows, K and N run through their lists together, from a start that differs by kind."""
    block = FORMATS[format].elements
    start = list(FORMATS).index(format) * len(ARITHMETICS) + ARITHMETICS.index(arithmetic)
    turns = itertools.count(start)
    for counts in classes:
        for turn in itertools.islice(turns, each_class):
            rows, k, n = (each[turn % len(each)] for each in (counts, _DEPTHS[block], _WIDTHS))
            yield product(format, arithmetic, (rows, k), n)
        # One block of 256 leaves room for every bit of its factors.
        yield product(format, arithmetic, (counts[0], 256), 32)
        yield product(format, arithmetic, (counts[1 % len(counts)], block), 20, FEW_TERMS)
        if arithmetic != "float16":
            yield product(format, arithmetic, (counts[0], _LONGEST), 5)


def _values(format: str, arithmetic: str, rows: int) -> Iterator[Case]:
    for pattern in patterns_for(arithmetic):
        if pattern != ORDER_FREE:
            yield product(format, arithmetic, (rows, 512 if pattern == MODEL else 256), 24, pattern)


def _shapes(format: str, arithmetic: str) -> Iterator[Case]:
    block = FORMATS[format].elements
    k = 3 * block
    for shape in ((k,), (2, 3, k), (2, 1, 9, k), (0, k), (2, 0, k), (3, 0)):
        yield product(format, arithmetic, shape, 17)
    yield product(format, arithmetic, (3, k), 0)
    yield from (product(format, arithmetic, (rows, k), 21) for rows in (*_FEW, *_MANY))
    for n in shapes.around((16, 32, 64, 128)):
        yield from (product(format, arithmetic, (rows, k), n) for rows in (1, 17))
    yield product(format, arithmetic, (1, block), 70001)
    yield product(format, arithmetic, (70001 * 32 // block, block), 2)
