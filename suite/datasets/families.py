"""The cases of every layer: its family, the generated ones, and the one that an id names.

A layer's `Space` lists the choices in which its cases vary. `cover` builds a covering array of
them: few rows, one case each, in which all pairs or all triples of choices occur.
"""

import functools

from suite.datasets import (
    affine,
    blocks,
    dynamic,
    elementwise,
    gguf,
    hybrid,
    integer,
    matmul,
    ranged,
    symm8,
)
from suite.datasets.case import Case
from suite.datasets.covering import Row, cases_at, cases_of, cover
from suite.datasets.family import FULL, QUICK, Family
from suite.errors import InputError

# By layer. Cases run in this order.
FAMILIES: dict[str, Family] = {
    layer: module.FAMILY
    for module in (
        affine,
        blocks,
        dynamic,
        elementwise,
        gguf,
        hybrid,
        integer,
        matmul,
        ranged,
        symm8,
    )
    for layer in module.FAMILY.case_types
}


def generated_cases(layer: str, tier: str) -> list[Case]:
    """The covering array that a tier adds: pairs in `quick`, and triples in `full`."""
    if layer not in FAMILIES[layer].spaces or tier not in (QUICK, FULL):
        return []
    return cases_of(quick_rows(layer) if tier == QUICK else _full_rows(layer))


def cases_like(case: Case) -> list[Case]:
    """Generated cases with the sizes and types of a user's case, on all data that suit them."""
    space = FAMILIES[case.layer].spaces.get(case.layer)
    suitable_space = space and space.within(space.fixed_by(case))
    return cases_at(suitable_space, base_cases=[case]) if suitable_space else []


@functools.cache
def quick_rows(layer: str) -> list[Row]:
    space = FAMILIES[layer].spaces[layer]
    return cover(space, space.pairs())


@functools.cache
def _full_rows(layer: str) -> list[Row]:
    space = FAMILIES[layer].spaces[layer]
    return cover(space, space.triples(), existing_rows=quick_rows(layer))


def case_of(case_id: str) -> Case:
    layer, _, words = case_id.partition("-")
    if layer not in FAMILIES:
        raise InputError(f"{layer!r} is no layer. The layers are {', '.join(FAMILIES)}")
    return FAMILIES[layer].case_types[layer].parsed(layer, words)
