"""Turns a row of the table of GGUF formats into the macros that gguf_decode.h describes."""

from suite.reference.gguf.operands import BlockFormat


def format_macros(format: BlockFormat) -> dict[str, object]:
    return {
        f"FORMAT_{format.name.upper()}": 1,
        "BLOCK_ELEMENTS": format.elements,
        "BLOCK_SIZE": format.nbytes,
        "SUB_BLOCK": format.sub_block,
        "CODE_BITS": format.code_bits,
        "ZERO": format.zero,
        "SPREAD": format.spread,
        "SLICES": format.slices,
        "HAS_FACTORS": int(format.has_factors),
        "HAS_MINIMUM": int(format.has_offset),
        "HAS_EXPONENT": int(not format.halves),
        "D_AT": format.halves[0] if format.halves else 0,
        "M_AT": format.halves[1] if format.has_offset else 0,
    }
