"""Short names for runs, such as "PoCL 7.1", and for models, told apart in words where needed."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from suite.digests import digest_of
from suite.report.columns import is_peer
from suite.report.text import shortened
from suite.runs.device import DeviceInfo
from suite.runs.folder import Run, folder_name

_LONGEST = 40
# A pattern for the platform's name, and what people call that driver.
_DRIVERS = {"portable computing language": "PoCL", "rusticl": "Rusticl", "intel": "Intel"}
_NOISE_IN_NAMES = re.compile(
    r"^(pthread|cpu|basic)-(.*?-(?=Intel|AMD))?"  # PoCL's back end and compiler target
    r"|^QUALCOMM |\(.*?\)| @ .*| r\d+p\d+$"  # also "(TM)", " @ 2.2GHz" and Mali's revision " r1p0"
    r"|( \d+-Core)? (Processor|CPU)\b"
)
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def by_name(runs: Sequence[Run]) -> dict[str, Run]:
    """Gives each run a name of its own. Equal names get details in brackets until they differ."""
    names = [shortened(run.setup.name.strip(), _LONGEST) or _usual_name(run) for run in runs]
    details: list[list[str]] = [[] for _ in runs]

    def full_name(at: int) -> str:
        return f"{names[at]} ({', '.join(details[at])})" if details[at] else names[at]

    def namesakes() -> list[list[int]]:
        groups = defaultdict(list)
        for at in range(len(runs)):
            groups[full_name(at)].append(at)
        return [group for group in groups.values() if len(group) > 1]

    for describe in _DIFFERENCES:
        for group in namesakes():
            words = {at: shortened(describe(runs[at]), _LONGEST) for at in group}
            for at in group:
                if words[at] and len(set(words.values())) > 1:
                    details[at].append(words[at])
    while groups := namesakes():
        for number, at in enumerate(groups[0]):
            has_ordinal = number < len(_ORDINALS)
            details[at].append(f"{_ORDINALS[number]} run" if has_ordinal else f"run {number + 1}")
    return {full_name(at): run for at, run in enumerate(runs)}


def hardware_names(runs: Mapping[str, Run]) -> dict[str, str]:
    """The name of each run's hardware. Hardware that differs under one name gets a number."""
    numbers: dict[str, dict[object, int]] = defaultdict(dict)
    names = {}
    for name, run in runs.items():
        device, hardware = run.setup.device, device_name(run.setup.device)
        # Virtual machines give one name to CPUs that differ in the instruction sets they lack.
        facts = device.kind, device.compute_units, device.cpu_lacks
        number = numbers[hardware].setdefault(facts, len(numbers[hardware]) + 1)
        names[name] = f"{hardware} ({number})" if number > 1 else hardware
    return names


def device_name(device: DeviceInfo) -> str:
    name = " ".join(_NOISE_IN_NAMES.sub("", device.full_name).split())
    return shortened(name or device.name or "unnamed device", _LONGEST)


def driver_name(device: DeviceInfo) -> str:
    platform = device.platform.casefold()
    name = next((name for key, name in _DRIVERS.items() if key in platform), device.platform)
    name = _NOISE_IN_NAMES.sub("", name)
    version = re.search(r"\d+\.\d+", device.driver_version)
    if name == "Intel" and device.kind == "cpu":  # shown as year and one digit, such as "2026.2"
        name, version = "Intel CPU", re.search(r"\d+\.\d", device.driver_version)
    return shortened(f"{name} {version[0] if version else device.driver_version}".strip(), _LONGEST)


def _usual_name(run: Run) -> str:
    """A GPU is known by its own name, and a CPU by the driver that runs on it."""
    device = run.setup.device
    return (driver_name(device) if device.kind == "cpu" else "") or device_name(device)


def _peers_in_words(run: Run) -> str:
    peers = [label for label in run.setup.implementations if is_peer(label)]
    return "with peers" if len(peers) > 1 else "".join(f"with {label}" for label in peers)


def _folder_label(run: Run) -> str:
    """What the user called its folder, such as "before" and "after"."""
    label = run.folder.name.replace(folder_name(run.setup.device), "").strip("-_")
    return label or run.folder.parent.name


# What may tell equally named runs apart, the most useful first.
_DIFFERENCES: tuple[Callable[[Run], str], ...] = (
    _usual_name,
    lambda run: device_name(run.setup.device),
    lambda run: driver_name(run.setup.device),
    lambda run: f"driver {run.setup.device.driver_version}",
    lambda run: f"device {run.setup.device.ordinal}",
    _peers_in_words,
    lambda run: "own tuning" if "tuning" in run.setup.digests else "",
    _folder_label,
)


class _Model(NamedTuple):
    """What tells users' models apart, whatever their files are called."""

    digest: str  # of its content
    sizes: str  # of the inputs; one file at two sizes counts as two models
    copy: int  # numbers equal files within one run, so that their nodes are summed apart


def model_names(runs: Mapping[str, Run]) -> dict[str, dict[str, str]]:
    """The name to show for each model, by run and file name. Only equal models share one."""
    by_run = {name: _models_of(run) for name, run in runs.items()}
    file_of: dict[_Model, str] = {}  # the first file name under which each model appears
    for models in by_run.values():
        for file, model in models.items():
            file_of.setdefault(model, file)
    names = {}
    for model, file in file_of.items():
        # Namesakes are the models that first appeared under this file name, this model included.
        namesake_digests = [other.digest for other in file_of if file_of[other] == file]
        details = [model.digest[:8]] if len(set(namesake_digests)) > 1 else []
        if namesake_digests.count(model.digest) > 1:  # equal content: a copy, or other input sizes
            details.append(f"copy {model.copy + 1}" if model.copy else model.sizes)
        names[model] = f"{file} ({', '.join(details)})" if details else file
    return {run: {file: names[by_run[run][file]] for file in by_run[run]} for run in by_run}


def input_sizes(run: Run, file: str) -> str:
    """The sizes given to a model's dynamic dimensions, or "". Each stage stores them by file."""
    sizes_by_stage = (options.get("models") for options in run.setup.options.values())
    sizes = (by_file.get(file) for by_file in sizes_by_stage if isinstance(by_file, dict))
    return shortened(str(next(filter(None, sizes), "")), 300)


def _models_of(run: Run) -> dict[str, _Model]:
    setup = run.setup
    model_files = dict.fromkeys(node.model for node in setup.nodes)
    keys = (key for key in setup.digests if key.startswith("file "))  # those of the user's files
    digests = {key.removeprefix("file "): setup.digests[key] for key in keys}
    tensor_files = {name for stage in setup.options.values() for name in stage.get("tensors", ())}
    # Any other file holds external weights. Which model uses it is unknown, so it counts for each.
    weight_files = digests.keys() - model_files.keys() - tensor_files
    weight_digests = sorted(digests[name] for name in weight_files)
    models: dict[str, _Model] = {}
    for file in model_files:
        digest = digests.get(file, "")
        digest_covers_weights = digest and not weight_files
        if not digest_covers_weights:  # then a digest is made of the weights and the nodes too
            graph = [f"{node.name} {node.operator}" for node in setup.nodes if node.model == file]
            digest = digest_of([digest or file, *weight_digests, *graph])
        # "x=1x128 (1 is assumed…)" becomes "x=1x128", so it equals the same sizes given by --shape.
        sizes = input_sizes(run, file).partition(" (")[0]
        copy_number = sum((seen.digest, seen.sizes) == (digest, sizes) for seen in models.values())
        models[file] = _Model(digest, sizes, copy=copy_number)  # 0 unless an equal file came before
    return models
