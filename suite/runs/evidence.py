"""Whether a run has enough evidence for a pass: it is finished, and judged enough cases."""

from collections import Counter

from suite.runs.folder import Run
from suite.runs.record import CANNOT_START, VALIDATION

FEWEST_CASES = 30  # a layer that passes on fewer has thin evidence
# Any other label is taken for the user's own code: a file, or a bridge.
BUILT_IN = ("tuned", "stock", "numpy", "onnxruntime", "torch", "litert", "gguf")
# With one of these options the user chose the cases, however few.
_OWN_CHOICES = ("cases", "shapes", "tensors", "models")
_MOST_TROUBLES = 5


def is_exact(run: Run, stage: str) -> bool:
    return bool(run.setup.options.get(stage, {}).get("exact"))


def why_unfinished(run: Run) -> str:
    return "; ".join(filter(None, [run.shortfall, *run.setup.troubles[:_MOST_TROUBLES]]))


def thin_layers(run: Run) -> dict[tuple[str, str], int]:
    """The number of judged cases, by label and layer, where a whole tier gave too few."""
    options = run.setup.options.get(VALIDATION, {})
    ran_whole_tier = options and not any(map(options.get, _OWN_CHOICES)) and not run.missing
    if not ran_whole_tier:
        return {}
    records = run.stage(VALIDATION)
    judged = Counter((record.impl, record.layer) for record in records if record.is_evidence)
    unstarted = {record.impl for record in records if CANNOT_START in record.causes}
    found = {}
    for label in options.get("implementations", ()):
        if label in unstarted:
            continue
        for layer in run.setup.offers.get(label, ()):
            count = judged[label, layer]
            # Built-in implementations are excused in `smoke`, and where they decline a whole layer.
            is_excused = not _is_users(label) and (options.get("tier") == "smoke" or count == 0)
            is_selected = not options.get("layers") or layer in options["layers"]
            if is_selected and count < FEWEST_CASES and not is_excused:
                found[label, layer] = count
    return found


def thin_evidence(label: str, layer: str, count: int) -> str:
    if count == 0:
        return f"Thin evidence: {label} offers {layer}, but took none of its cases."
    return (
        f"Thin evidence: {label} took only {count} of the {FEWEST_CASES} cases "
        f"of {layer} that a pass should rest on. Try a larger --tier, or your own --shape."
    )


def unjudged_files(run: Run) -> list[str]:
    """The user's implementations of which no case was judged. They keep a run from passing."""
    # A user's implementation that offers no layer has no record, and still counts as unjudged.
    asked = {record.impl for record in run.records.values()}
    asked |= {label for label, layers in run.setup.offers.items() if not layers}
    judged = {record.impl for record in run.records.values() if record.is_evidence}
    unjudged = asked - judged
    return [label for label in run.setup.implementations if label in unjudged and _is_users(label)]


def _is_users(label: str) -> bool:
    return label.partition(":")[0] not in BUILT_IN
