"""The hand-picked cases of matmul_gguf. The others are generated from its axes."""

import itertools
from collections.abc import Iterator

from suite.datasets import shapes
from suite.datasets.case import Case
from suite.datasets.matmul.case_type import product
from suite.datasets.matmul.patterns import FEW_TERMS
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS

_SMOKE_ROWS = (1, 2, 1, 1, 2, 2, 2, 17, 1, 17, 1)  # for each format
_USUAL_FORMATS = ("q4_0", "q8_0", "q4_k", "q6_k")  # of Q4_0, Q8_0 and Q4_K_M files


def smoke() -> Iterator[Case]:
    arithmetics = itertools.cycle(("float32", "int8"))
    for format, arithmetic, rows in zip(FORMATS.values(), arithmetics, _SMOKE_ROWS, strict=False):
        yield product(format.name, arithmetic, (rows, 3 * format.elements), 19)
    yield product("q4_0", "float32", (1, 96), 19)
    yield product("q4_0", "float16", (1, 96), 19, FEW_TERMS)


def quick() -> Iterator[Case]:
    for arithmetic in ("float32", "int8"):
        for shape in ((96,), (0, 96), (2, 0, 96), (3, 0)):
            yield product("q4_0", arithmetic, shape, 17)
        yield product("q4_0", arithmetic, (3, 96), 0)
    for arithmetic in ARITHMETICS:
        yield product("q4_0", arithmetic, (515, 512), 512)  # past llama.cpp's batch
    yield product("q4_k", "int8", (1, 4096), 4101)


def full() -> Iterator[Case]:
    for format, arithmetic in itertools.product(FORMATS, ARITHMETICS):
        yield product(format, arithmetic, (257, 256), 33, FEW_TERMS)  # a term at every position
    # As ggml times them.
    for format, arithmetic, rows in itertools.product(_USUAL_FORMATS, ARITHMETICS, (1, 8, 64)):
        yield product(format, arithmetic, (rows, 14336), 1024)
    yield product("q4_0", "int8", (2099, 4128), 67)


def exhaustive() -> Iterator[Case]:
    yield product("q8_0", "int8", (1, 32768), shapes.BEYOND_INT32 // 32768)
