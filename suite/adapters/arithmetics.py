"""The arithmetics that an implementation declares for its products."""

from collections.abc import Iterable

from suite.adapters.interface import Problem
from suite.errors import InputError, UnsupportedError
from suite.reference import LAYERS


def declared(names: Iterable[object], layer: str) -> tuple[str, ...]:
    """Checks the names, and sorts them with the most precise first."""
    offered, given = LAYERS[layer].declarable_arithmetics, [str(name).lower() for name in names]
    for name in given:
        if name not in offered:
            choices = f"it must be one of {', '.join(offered)}" if offered else "it has none"
            raise InputError(f"{name!r} is no arithmetic of {layer}: {choices}")
    return tuple(name for name in offered if name in given)


def held_to(arithmetics: tuple[str, ...], problem: Problem) -> tuple[str, ...]:
    """The arithmetics that a case is judged by, for an implementation that declares these.

    Raises UnsupportedError if the case asks for one that is not declared.
    """
    if not arithmetics or "arithmetic" not in problem.layer.arguments.parameters:
        return arithmetics
    asked = problem.call.parameters.get("arithmetic", "float32")
    if asked in arithmetics:
        return arithmetics
    if arithmetics == ("float32",):
        return (asked,)  # more precision is always legal
    raise UnsupportedError(
        f"it computes in {' or '.join(arithmetics)}, and the case asks for {asked}"
    )
