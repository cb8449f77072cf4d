"""Tells users' models apart by their content, whatever their files are called."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from suite.digests import digest_of
from suite.report.text import shortened
from suite.runs.folder import Run

_FILE = "file "  # starts a key of Setup.digests


class _Model(NamedTuple):
    content: str  # a digest
    sizes: str  # of the inputs; one file at two sizes counts as two models
    copy: int  # numbers equal files within one run, so that their nodes are summed apart


def model_names(runs: Mapping[str, Run]) -> dict[str, dict[str, str]]:
    """The name to show for each model, by run and file name. Only equal models share one."""
    found = {name: _models_of(run) for name, run in runs.items()}
    files: dict[_Model, str] = {}
    for models in found.values():
        for file, model in models.items():
            files.setdefault(model, file)
    names = {}
    for model, file in files.items():
        namesakes = Counter(other.content for other in files if files[other] == file)
        details = [model.content[:8]] if len(namesakes) > 1 else []
        if namesakes[model.content] > 1:
            details.append(f"copy {model.copy + 1}" if model.copy else model.sizes)
        names[model] = f"{file} ({', '.join(details)})" if details else file
    return {run: {file: names[model] for file, model in own.items()} for run, own in found.items()}


def input_sizes(run: Run, file: str) -> str:
    """What the model's dynamic dimensions were set to; empty if it has none."""
    stored = (options.get("models") for options in run.setup.options.values())
    sizes = (by_file.get(file) for by_file in stored if isinstance(by_file, dict))
    return shortened(str(next(filter(None, sizes), "")), 300)


def _models_of(run: Run) -> dict[str, _Model]:
    setup = run.setup
    files = dict.fromkeys(node.model for node in setup.nodes)
    digests = {
        key.removeprefix(_FILE): digest
        for key, digest in setup.digests.items()
        if key.startswith(_FILE)
    }
    tensors = {name for options in setup.options.values() for name in options.get("tensors", ())}
    # A run does not record which model uses which external weights, so all count for each.
    weights = sorted(digests[name] for name in digests.keys() - files.keys() - tensors)
    found: dict[str, _Model] = {}
    for file in files:
        content = digests.get(file, "")
        if weights or not content:
            graph = [f"{node.name} {node.operator}" for node in setup.nodes if node.model == file]
            content = digest_of([content or file, *weights, *graph])
        # A remark in brackets says which sizes were assumed.
        sizes = input_sizes(run, file).partition(" (")[0]
        copies = sum((model.content, model.sizes) == (content, sizes) for model in found.values())
        found[file] = _Model(content, sizes, copies)
    return found
