"""The mutation score of a list of cases: `python tests/mutants.py [FILE_OF_IDS]`.

A mutant is the NumPy reference that loses one option or number on one path. Paths and losses are
written from what runtimes do, and share nothing with the axes that generate the cases.
"""

import functools
import math
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from helpers import every_draw

from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.harness.judge import compare
from suite.reference import LAYERS
from suite.reference.gguf.operands import FORMATS
from suite.reference.layer import Call, NotApplicableError, Rules

MATMUL, EXPERTS, MATRIX, IMAGE, RESCALE, HYBRID = (
    "matmul_gguf", "matmul_gguf_experts", "quantized_fully_connected", "quantized_conv2d", "rescale", "hybrid_fully_connected",
)  # fmt: skip


def rows(c):
    return c.shape[-2] if len(c.shape) > 1 else 1


def is_depthwise(c):
    return 1 < c.groups == c.k


def is_plain(c):
    return c.stride == c.dilation == (1, 1)


ROWS = {
    "one row": lambda c: c.m == 1,
    "few rows": lambda c: 2 <= c.m <= 8,
    "9 to 63 rows": lambda c: 9 <= c.m < 64,
    "64 rows or more": lambda c: c.m >= 64,
}
SIZES = {"small": lambda c: min(c.k, c.n) < 512, "large": lambda c: min(c.k, c.n) >= 512}
SKEWS = {
    "wide": lambda c: c.n > 1 << 15,
    "narrow": lambda c: c.n < 4,
    "deep": lambda c: c.k >= 4096,
    "shallow": lambda c: c.k < 4,
}
ALIGNMENTS = {
    "aligned": lambda c: c.k % 16 == 0 == c.n % 16,
    "ragged": lambda c: c.n % 2 == 1,
    "batched": lambda c: math.prod(c.shape[:-2]) > 1,
}
WINDOWS = {
    "1x1": lambda c: c.kernel == (1, 1) and is_plain(c) and c.groups == 1 and not any(c.padding),
    "1x1 strided": lambda c: c.kernel == (1, 1) and c.stride == (2, 2) and c.groups == 1,
    "3x3": lambda c: c.kernel == (3, 3) and is_plain(c) and c.groups == 1,
    "3x3 strided": lambda c: c.kernel == (3, 3) and c.stride == (2, 2) and c.groups == 1 and c.k > 3,
    "5x5": lambda c: c.kernel == (5, 5) and c.groups == 1,
    "first layer": lambda c: c.k == 3 and c.stride == (2, 2) and c.groups == 1,
    "depthwise 3x3": lambda c: is_depthwise(c) and c.kernel == (3, 3) and is_plain(c) and c.n == c.k,
    "depthwise 3x3 strided": lambda c: is_depthwise(c) and c.kernel == (3, 3) and c.stride == (2, 2),
    "depthwise 5x5": lambda c: is_depthwise(c) and c.kernel == (5, 5) and is_plain(c),
    "depthwise 5x5 strided": lambda c: is_depthwise(c) and c.kernel == (5, 5) and c.stride == (2, 2),
    "depthwise dilated": lambda c: is_depthwise(c) and c.dilation != (1, 1),
    "depth multiplier": lambda c: is_depthwise(c) and c.n > c.k,
    "grouped": lambda c: 1 < c.groups < c.k,
    "dilated": lambda c: c.dilation != (1, 1) and c.groups == 1,
    "unequal dilations": lambda c: c.dilation[0] != c.dilation[1] and c.groups == 1,
    "1-D": lambda c: c.shape[1] == 1 and c.kernel[1] > 1 == c.kernel[0],
    "unpadded": lambda c: c.kernel != (1, 1) and not any(c.padding),
    "padded in width alone": lambda c: not any(c.padding[:2]) and any(c.padding),
}  # fmt: skip


def both(first, second):
    return {
        f"{a}, {b}": lambda c, one=one, other=other: one(c) and other(c)
        for a, one in first.items()
        for b, other in second.items()
    }


def with_parameters(**changes):
    """Each change takes the call, and gives the parameter's new value."""

    def mutant(case, call):
        changed = {name: change(call) for name, change in changes.items()}
        return LAYERS[case.layer].compute(replace(call, parameters={**call.parameters, **changed}))[
            "y"
        ]

    return mutant


def with_input(name, change):
    def mutant(case, call):
        inputs = {**call.inputs, name: change(call.inputs[name]).astype(call.inputs[name].dtype)}
        return case.expected(Call(inputs, call.parameters))["y"]

    return mutant


def with_output(change):
    return lambda case, call: change(case.expected(call)["y"].copy())


def variant(name):
    def mutant(case, call):
        layer = LAYERS[case.layer]
        function = next(function for own, function in layer.variants if own.startswith(name))
        return layer.compute(call, function)["y"]

    return mutant


def only_if(condition, mutant):
    return lambda case, call: mutant(case, call) if condition(case) else None


def one_end_of_the_clamp(end):
    def clamp(call):
        x = next(iter(call.inputs.values()))
        limits = np.iinfo(call.parameters.get("dtype", x.dtype))
        low, high = call.parameters["clamp"]
        return (limits.min, high) if end == 0 else (low, limits.max)

    return only_if(lambda c: c.clamp, with_parameters(clamp=clamp))


def last_zeroed(values, unit=1):
    values = values.copy()
    values[..., values.shape[-1] // unit * unit if unit > 1 else -1 :] = 0
    return values


def first_batch(y):
    return np.broadcast_to(y[(0,) * (y.ndim - 2)], y.shape) if y.ndim > 2 else y


def scales(change, change_float8):
    def mutant(case, call):
        format, data = FORMATS[case.format], call.inputs["data"].copy()
        blocks = data.reshape(-1, format.nbytes)
        for at in format.halves:
            blocks[:, at : at + 2] = change(blocks[:, at : at + 2].copy().view("f2")).view("u1")
        if case.format == "nvfp4":
            blocks[:, :4] = change_float8(blocks[:, :4])
        return case.expected(Call({**call.inputs, "data": data}, call.parameters))["y"]

    return mutant


def staged(mutant):
    return only_if(lambda c: c.output_stage, mutant)


NO_BIAS = with_parameters(bias=lambda call: None)
ONE_SCALE = with_parameters(weight_scale=lambda call: np.ravel(call.parameters["weight_scale"])[0])
GARBAGE = with_output(lambda y: y[..., ::-1] if y.shape[-1] > 1 else y // 2)
OF_THE_STAGE = {
    "the lower clamp": one_end_of_the_clamp(0),
    "the upper clamp": one_end_of_the_clamp(1),
    "the bias": NO_BIAS,
    "running without a bias": only_if(lambda c: not c.bias, GARBAGE),
    "the channels' scales": ONE_SCALE,
    "running with one scale": only_if(lambda c: c.output_stage and c.axis is None, GARBAGE),
    "the output's zero point": staged(with_parameters(zero_point=lambda call: 0)),
    "saturation": staged(variant("wrap-around")),
    **{f"the {stage} stage": only_if(lambda c, stage=stage: c.output_stage == stage, GARBAGE) for stage in ("single_rounding", "float")},
}  # fmt: skip
OF_NUMBERS = {
    "the tie rule": staged(variant("ties away from zero")),
    "the left shift": staged(variant("no left shift")),
    "room for the left shift": staged(variant("the left shift overflows")),
    "a bias past 2^24": only_if(lambda c: c.bias, with_parameters(bias=lambda call: call.parameters["bias"].clip(-(2**24), 2**24))),
}  # fmt: skip
OF_OPERANDS = {
    "the zero point of x": with_parameters(src_zero_point=lambda call: 0),
    "running with a zero point of 0": only_if(lambda c: not c.src_zero_point, GARBAGE),
    "the weights' zero point": with_parameters(weight_zero_point=lambda call: 0),
    "unsigned x": with_input("x", lambda x: x.clip(max=127)),
    "unsigned weights": with_input("weights", lambda w: w.clip(max=127)),
    "mixed signs": only_if(lambda c: c.dtype != c.weight_dtype, GARBAGE),
    "a weight of -128": with_input("weights", lambda w: w.clip(min=-127)),
    "nine bits for x less its zero point": variant("x less its zero point"),
    "the int32 output": only_if(lambda c: not c.output_stage, GARBAGE),
}
OF_A_MATRIX = {
    "the last term": with_input("x", last_zeroed),
    "the last column": with_output(last_zeroed),
    "the columns past a multiple of 4": with_output(functools.partial(last_zeroed, unit=4)),
}
OF_A_WINDOW = {
    "the channels past a multiple of 4": with_input("x", functools.partial(last_zeroed, unit=4)),
    "the outputs past a multiple of 4": with_output(functools.partial(last_zeroed, unit=4)),
    "running on aligned channels": only_if(lambda c: c.k % 16 == 0 or c.k == 3, GARBAGE),
    "the batch": with_output(lambda y: np.broadcast_to(y[:1], y.shape)),
    "the padding's zero point": variant("padding with code 0"),
}
OF_FLOATS = {
    "the last block": with_input("x", lambda x: x * (np.arange(x.shape[-1]) < x.shape[-1] - 32)),
    "the range of x": with_input("x", lambda x: x.clip(-65504, 65504)),
    "the last column": with_output(last_zeroed),
    "the columns past a multiple of 4": with_output(functools.partial(last_zeroed, unit=4)),
    "running on aligned columns": only_if(lambda c: c.n % 16 == 0, GARBAGE),
    "the batch": with_output(first_batch),
}
OF_GGUF = {
    **OF_FLOATS,
    "subnormal scales": scales(lambda d: d * (abs(d) >= 2.0**-14), lambda byte: byte * (byte > 7)),
    "huge scales": scales(lambda d: d.clip(-1024, 1024), lambda byte: byte.clip(max=0x77)),
    "each block's step": variant("a block of x takes the scale"),
}
OF_EXPERTS = {
    **{name: loss for name, loss in OF_GGUF.items() if name != "the batch"},
    "a repeated id": variant("an id that a token repeats"),
    "the ids' eighth bit": variant("ids keep only seven bits"),
    "each slot's row of x": variant("a token's first row of x"),
    "running with a shared row of x": only_if(lambda c: c.shape[1] == 1 < c.used, GARBAGE),
    "the last expert": with_input("ids", lambda ids: ids * (ids < ids.max())),
    **{f"running in {name}": only_if(lambda c, name=name: c.arithmetic == name, GARBAGE) for name in ("float32", "float16", "int8")},
}  # fmt: skip
OF_TOKENS = {
    "each token's ids": variant("the first token's ids"),
    "each token's x": variant("the first token's x"),
    "an expert's tokens past 32": variant("an expert's later tokens"),
}
OF_A_STACK = {
    "each batch's matrix": variant("the first matrix for all"),
    "running with a view of x": only_if(lambda c: c.view == "x_view", GARBAGE),
    "running with a view of the weights": only_if(lambda c: c.view == "data_view", GARBAGE),
}
OF_A_HYBRID = {
    **OF_FLOATS,
    "the bias": NO_BIAS,
    "running without a bias": only_if(lambda c: not c.bias, GARBAGE),
    "the channels' scales": ONE_SCALE,
    "running with one scale": only_if(lambda c: c.axis is None, GARBAGE),
    "a weight of -128": with_input("weights", lambda w: w.clip(min=-127)),
    "float16": only_if(lambda c: c.dtype == "float16", GARBAGE),
    "bfloat16": only_if(lambda c: c.dtype.name == "bfloat16", GARBAGE),
}
FORMAT_PATHS = {
    f"{format} {arithmetic}": lambda c, own=(format, arithmetic): (c.format, c.arithmetic) == own
    for format in FORMATS
    for arithmetic in ("float32", "float16", "int8")
}
FORMATS_ALONE = {name: lambda c, name=name: c.format == name for name in FORMATS}
TOKENS = {"one token": lambda c: c.tokens == 1, "few tokens": lambda c: 2 <= c.tokens <= 8, "many tokens": lambda c: c.tokens > 8}  # fmt: skip
# On these paths a runtime is only told by the matrix's rows, whatever the batch.
GGUF_ROWS = {name: lambda c, path=path: path(replace(c, shape=(rows(c), c.k))) for name, path in ROWS.items()}  # fmt: skip
REGULAR = {**both(GGUF_ROWS, SIZES), **ALIGNMENTS}
RESCALE_PATHS = {
    "ragged": lambda c: c.shape[-1] % 2 == 1 < c.shape[-1],
    "aligned": lambda c: c.shape[-1] % 16 == 0,
    "one channel": lambda c: c.shape[-1] == 1,
    "one row": lambda c: math.prod(c.shape[:-1]) == 1,
    "wide": lambda c: c.shape[-1] > 4096,
}
BROADCASTS = {
    "equal shapes, aligned": lambda c: c.b_shape is None and c.shape[-1] % 16 == 0,
    "equal shapes, ragged": lambda c: c.b_shape is None and c.shape[-1] % 2 == 1,
    "a scalar first": lambda c: c.inputs["a"].size == 1 < c.size,
    "a scalar second": lambda c: c.inputs["b"].size == 1 < c.size,
    **{f"{name} repeated by rows": lambda c, name=name: c.inputs[name].shape[-1:] == c.outputs["y"].shape[-1:] and 1 < c.inputs[name].size < c.size for name in "ab"},
    **{f"{name} repeated within rows": lambda c, name=name: c.inputs[name].shape[-1:] == (1,) and 1 < c.inputs[name].size < c.size for name in "ab"},
    "both repeated": lambda c: all(info.size < c.size for info in c.inputs.values()),
}  # fmt: skip
OF_A_PAIR = {
    "the lower clamp": one_end_of_the_clamp(0),
    "the upper clamp": one_end_of_the_clamp(1),
    **{f"the {name}": with_parameters(**{name: lambda call: 0}) for name in ("a_zero_point", "b_zero_point", "zero_point")},
    **{f"running on {name}": only_if(lambda c, name=name: c.dtype == name, GARBAGE) for name in ("int8", "uint8", "int16")},
    **{f"the {stage} stage": OF_THE_STAGE[f"the {stage} stage"] for stage in ("single_rounding", "float")},
    "running with zero points of 0": only_if(lambda c: c.dtype.itemsize == 1 and not c.a_zero_point, GARBAGE),
    "saturation": variant("wrap-around"),
    "the tie rule": variant("ties down"),
    "the order of the operands": variant("the parameters of a and b"),
    "nine bits for a code less its zero point": variant("a code less its zero point"),
    "precision": variant("undeclared precision"),
    "the last column": with_output(last_zeroed),
}  # fmt: skip
BLOCK_KERNELS = {
    **{f"{bits} bits in {arithmetic}": lambda c, own=(bits, arithmetic): (c.code_dtype.name[-1], c.arithmetic) == own for bits in "248" for arithmetic in ("float32", "int8")},
    "4 bits in float16": lambda c: c.arithmetic == "float16",
    "4 bits by whole rows": lambda c: c.arithmetic == "int8_rows",
}  # fmt: skip
OF_BLOCKS = {
    **{name: OF_FLOATS[name] for name in OF_FLOATS if name != "the range of x"},
    "the last term": OF_A_MATRIX["the last term"],
    "the bias": NO_BIAS,
    "running without a bias": only_if(lambda c: not c.bias, GARBAGE),
    "running on large weights": only_if(SIZES["large"], GARBAGE),
    "each block's scale": variant("a row's first scale"),
    "the block size": variant("blocks of 32"),
    "the short block": variant("a short last block"),
    "the codes' sign": variant("signed and unsigned"),
}
OF_4_BITS = {
    "the zero points": variant("the zero points ignored"),
    "the order within a byte": variant("the codes of a byte"),
    "the scales' signs": variant("a scale's sign"),
}
OF_NUMBERS_IN_BLOCKS = {
    "subnormal scales": variant("subnormal float16 scales"),
    "huge scales": with_parameters(scale=lambda call: call.parameters["scale"].clip(-65504, 65504)),
    "the range of x": OF_FLOATS["the range of x"],
}
ORT_KERNELS = {name: path for name, path in BLOCK_KERNELS.items() if name.endswith(("float32", "int8"))}  # fmt: skip
# By layer: sets of paths, each with the losses that it meets.
TABLE = {
    MATMUL: [(both(FORMAT_PATHS, both(GGUF_ROWS, SIZES)), OF_GGUF), (both(ROWS, {n: SKEWS[n] for n in ("wide", "narrow", "deep")}), {n: OF_FLOATS[n] for n in ("the last block", "the last column")}), (both(FORMATS_ALONE, {n: GGUF_ROWS[n] for n in ("one row", "9 to 63 rows")}), OF_A_STACK)],
    EXPERTS: [(both(FORMATS_ALONE, TOKENS), OF_EXPERTS), (both(FORMATS_ALONE, {"many tokens": TOKENS["many tokens"]}), OF_TOKENS)],
    MATRIX: [(REGULAR, {**OF_THE_STAGE, **OF_NUMBERS, **OF_OPERANDS, **OF_A_MATRIX}), (both(GGUF_ROWS, SKEWS), {**OF_THE_STAGE, **OF_OPERANDS, **OF_A_MATRIX})],
    IMAGE: [(WINDOWS, {**OF_THE_STAGE, **OF_NUMBERS, **OF_OPERANDS, **OF_A_WINDOW})],
    RESCALE: [(RESCALE_PATHS, {**OF_THE_STAGE, **OF_NUMBERS})],
    HYBRID: [(REGULAR, OF_A_HYBRID), (both(GGUF_ROWS, SKEWS), {n: loss for n, loss in OF_A_HYBRID.items() if n != "the range of x"})],
    "matmul_blocks": [(both(BLOCK_KERNELS, GGUF_ROWS), OF_BLOCKS), (both({name: ORT_KERNELS[name] for name in ORT_KERNELS if name[0] == "4"}, GGUF_ROWS), OF_4_BITS), (ORT_KERNELS, OF_NUMBERS_IN_BLOCKS)],
    "quantized_add": [(BROADCASTS, OF_A_PAIR)],
    "quantized_mul": [(BROADCASTS, {**OF_A_PAIR, "the left shift": variant("no left shift")})],
}  # fmt: skip


def can_differ(path, loss):
    """False where the path, or the arithmetic, has nothing of the kind to lose."""
    excluded = {
        "the padding's zero point": ("1x1", "unpadded"),
        "the columns past a multiple of 4": ("aligned",),
        "running on aligned columns": ("ragged", "narrow"),
        "the range of x": ("float16",),
        "huge scales": ("float16", "mxfp4"),
        "subnormal scales": ("mxfp4",),
        "each block's step": ("float32", "float16"),
        "the channels' scales": ("one channel",),
    }
    return not any(word in path for word in excluded.get(loss, ()))


samples = functools.lru_cache(maxsize=64)(every_draw)


@np.errstate(all="ignore")
def is_killed(mutant, case):
    for sample in samples(case):
        try:
            y = mutant(case, sample.call)
        except NotApplicableError:
            continue
        if y is not None:
            right = sample.expected["y"]
            returned = {"y": np.asarray(y).astype(right.dtype).reshape(right.shape)}
            if compare(sample.layer, sample.outcome(returned, Rules())).refused:
                return True
    return False


def survivors(layer, cases):
    """Each mutant of the layer that can differ, and whether it survives these cases."""
    cases = sorted((c for c in cases if c.layer == layer and not c.is_empty and c.shape[-1:] > (0,)), key=lambda c: c.size)  # fmt: skip
    for paths, losses in TABLE[layer]:
        for path, is_on_path in paths.items():
            own = list(filter(is_on_path, cases))
            for loss, mutant in losses.items():
                if can_differ(path, loss):
                    yield f"{path}: {loss}", not any(is_killed(mutant, case) for case in own)


if __name__ == "__main__":
    ids = Path(sys.argv[1]).read_text().split() if sys.argv[1:] else []
    listed = [case_of(name) for name in ids if "-refuses-" not in name]
    for layer in TABLE:
        found = dict(survivors(layer, listed or Selection(layers=(layer,)).validation_cases()))
        counts = Counter(found.values())
        print(f"{layer}: {counts[False]:,} of {len(found):,} killed", flush=True)
        for name in [name for name, survives in found.items() if survives][:25]:
            print(f"  survives: {name}")
