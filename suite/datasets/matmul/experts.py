"""matmul_gguf_experts's listed cases; expert_axes.py generates more."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from suite.datasets import models
from suite.datasets.case import STORED, Case, grouped
from suite.datasets.covering import cases_at
from suite.datasets.family import Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.matmul.case_type import VIEWS
from suite.datasets.matmul.expert_axes import EXPERTS_SPACE
from suite.datasets.matmul.expert_case import CROWDED, EXPERTS_LAYER, REPEATED, experts_product
from suite.datasets.models import Mixture
from suite.reference.gguf.operands import FORMATS
from suite.reference.matmul.operands import ARITHMETICS
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, INT16, INT32, UINT8, Shape

_MOST_USED, _MOST_DEPTH = 16, 1 << 16  # a shape beyond these is not taken for that of experts
_TOKENS = (1, 4, 32, 512)  # as the rows of matmul_gguf's benchmark


def smoke() -> Iterator[Case]:
    yield experts_product("q4_0", "float32", (1, 1, 96), 19, experts=5, used=2)
    yield experts_product("q4_0", "int8", (3, 2, 96), 19, experts=3, used=2)


def quick() -> Iterator[Case]:
    for arithmetic in ("float32", "int8"):
        yield experts_product("q4_0", arithmetic, (1, 1, 32), 1, 2, used=2, routing=REPEATED)
        yield experts_product("q4_0", arithmetic, (37, 1, 96), 17, experts=1, used=1)
        yield experts_product("q4_0", arithmetic, (515, 1, 64), 64, 8, used=1, routing=CROWDED)
        for tokens in (1, 9):  # several rows of x, but fewer than ids
            yield experts_product("q4_0", arithmetic, (tokens, 2, 96), 17, experts=8, used=6)
    # A runtime may take one expert for a plain matrix, and pack it for other kernels.
    yield experts_product("q8_0", "int8", (37, 1, 96), 64, experts=1, used=1)
    for shape, n, used in (((0, 1, 96), 17, 2), ((3, 1, 0), 17, 2), ((3, 1, 96), 0, 2)):
        yield experts_product("q4_0", "int8", shape, n, experts=4, used=used)
    yield experts_product("q4_0", "int8", (3, 1, 96), 17, experts=4, used=0)
    for arithmetic, tokens in itertools.product(ARITHMETICS, (1, 65)):
        yield experts_product("q4_0", arithmetic, (tokens, 1, 544), 512, experts=4, used=2)
    for tokens in (1, 9):
        yield experts_product("q4_k", "int8", (tokens, 2, 14336), 64, experts=4, used=2)
        small = experts_product("q4_0", "int8", (tokens, 2, 96), 64, experts=4, used=2)
        yield from (replace(small, view=view) for view in VIEWS)


def full() -> Iterator[Case]:
    for format, tokens in itertools.product(FORMATS, (1, 130)):
        yield experts_product(format, "int8", (tokens, 1, 2048), 768, experts=16, used=8)
    yield experts_product("q4_0", "int8", (9, 2, 96), 32, experts=8, used=6)
    yield experts_product("q4_0", "int8", (8209, 1, 32), 32, experts=256, used=8)  # past 2^16 ids


def of_shape(shape: Shape) -> Iterator[Case]:
    if len(shape) != 3 or not 0 < shape[1] <= _MOST_USED or shape[2] > _MOST_DEPTH:
        return
    formats = [name for name, format in FORMATS.items() if shape[2] % format.elements == 0]
    if formats:
        used = max(shape[1], 2)
        base_case = experts_product(formats[0], "int8", shape, 96, experts=4 * used, used=used)
        yield from cases_at(EXPERTS_SPACE.within({"format": formats}), base_cases=[base_case])


def of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A stored stack of matrices serves as experts, of which a token uses two."""
    if tensor.format and len(tensor.shape) == 3 and tensor.shape[0]:
        experts, n, k = tensor.shape
        for arithmetic in ARITHMETICS:
            case = experts_product(
                tensor.format, arithmetic, (1, 1, k), n, experts, min(experts, 2)
            )
            yield replace(case, pattern=STORED, tensor=tensor)


def timed_quick(*, on_large_gpu: bool) -> Iterator[Case]:
    yield from _timed(models.OLMOE, tokens=(1, 32), with_down=False)
    if on_large_gpu:
        yield from _timed(models.MIXTRAL, tokens=(1, 512), with_down=False)


def timed_full() -> Iterator[Case]:
    for mixture in (models.OLMOE, models.QWEN3_30B, models.GPT_OSS_20B, models.MIXTRAL):
        yield from _timed(mixture, _TOKENS, with_down=True)


def _timed(mixture: Mixture, tokens: tuple[int, ...], *, with_down: bool) -> list[Case]:
    """The product up to the experts' width, and the one back down to the model's."""
    name, format, experts, used, width, expert_width = mixture
    sizes = [((1, width), expert_width)]
    if with_down:
        sizes.append(((used, expert_width), width))
    cases = (
        experts_product(format, "int8", (count, *rows_and_k), n, experts, used)
        for count, (rows_and_k, n) in itertools.product(tokens, sizes)
    )
    return grouped(name, cases)


def refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(EXPERTS_LAYER, "MatmulGgufExperts", format="q4_0", arithmetic="float32")
    x, data = TensorInfo((3, 2, 64), FLOAT32), TensorInfo((8, 5, 36), UINT8)  # 2 blocks of 18 bytes
    ids = TensorInfo((3, 4), INT32)
    yield refusal("flat_x", "[T, R, K]", TensorInfo((3, 64), FLOAT32), data, ids)
    yield refusal("ragged_row", "multiple of 32", TensorInfo((3, 2, 48), FLOAT32), data, ids)
    yield refusal("one_matrix", "[E, N, 36]", x, TensorInfo((5, 36), UINT8), ids)
    yield refusal("no_expert", "at least one expert", x, TensorInfo((0, 5, 36), UINT8), ids)
    yield refusal("short_ids", "int32", x, data, TensorInfo((3, 4), INT16))
    yield refusal("ids_of_other_tokens", "[3, U]", x, data, TensorInfo((2, 4), INT32))
    yield refusal("rows_that_do_not_divide", "divide", x, data, TensorInfo((3, 5), INT32))
    yield refusal("unknown_format", "format", x, data, ids, format="q3_0")
    yield refusal("unknown_arithmetic", "arithmetic", x, data, ids, arithmetic="int4")
    yield refusal("other_output", "(3, 4, 5)", x, data, ids, x)
