"""Add and multiply against exact fractions and known answers."""

import math
from fractions import Fraction

import numpy as np
import pytest

from suite import impl, reference
from suite.datasets.families import case_of

ADD, MUL = "quantized_add", "quantized_mul"


def doubly_rounded(value, real):
    fraction, exponent = math.frexp(real)
    multiplier = math.floor(Fraction(fraction) * 2**31 + Fraction(1, 2))
    high = math.floor(Fraction(value * multiplier << max(exponent, 0), 2**31) + Fraction(1, 2))
    magnitude = math.floor(Fraction(abs(high), 2 ** max(-exponent, 0)) + Fraction(1, 2))
    return magnitude if high >= 0 else -magnitude


@pytest.mark.parametrize(
    "words", ["int8-999-za-11-zb6-z4", "uint8-999-dyadic-za3-z99", "int16-999"]
)
@pytest.mark.parametrize("layer", [ADD, MUL])
def test_the_fixed_point_stage_is_its_formula(layer, words):
    case = case_of(f"{layer}-{words}-random")
    call, limits = case.call(), np.iinfo(case.dtype)
    sa, za, sb, zb, s, z = call.parameters.values()
    common, shift = 2 * max(sa, sb), 15 if limits.bits == 16 else 20
    wanted = []
    for a, b in zip(call.inputs["a"].tolist(), call.inputs["b"].tolist(), strict=True):
        total = doubly_rounded(a - za << shift, sa / common) + doubly_rounded(
            b - zb << shift, sb / common
        )
        if layer == ADD:
            steps = doubly_rounded(total, common / (2**shift * s))
        else:
            steps = doubly_rounded((a - za) * (b - zb), sa * sb / s)
        wanted.append(min(max(steps + z, limits.min), limits.max))
    assert case.expected(call)["y"].tolist() == wanted


@pytest.mark.parametrize(
    ("stage", "sums", "products"),
    [
        ("double_rounding", [2, 0, 3, -1], [2, 2, 0, -1]),
        ("single_rounding", [2, 1, 3, 0], [1, 2, 1, 0]),
        ("float", [2, 0, 2, 0], [1, 2, 0, 0]),
    ],
)
def test_ties_by_stage_in_both_implementations(context, stage, sums, products):
    for module, options in ((reference, {}), (impl, {"device": context})):
        options["output_stage"] = stage
        y = module.quantized_add([1, -1, 3, -3], 0, 0.5, 0, 0.5, 0, 1, 1, **options)
        assert y.tolist() == sums
        y = module.quantized_mul([1, 2, -2, -6], [[1]], 0.5, 0, 0.5, 0, 1, 1, **options)
        assert y.tolist() == [products]
