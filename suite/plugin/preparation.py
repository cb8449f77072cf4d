"""The start of a run: finds the device, surveys the implementations, and claims the run folder."""

import contextlib
import datetime
import importlib.metadata
import os
import platform
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

import suite
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.offer import Offer
from suite.adapters.spec import DRIVER_LABEL, SUITE_FOLDER
from suite.adapters.survey import offer_of, tuned_specs
from suite.devices.drivers import private_kernel_caches
from suite.devices.survey import Device
from suite.digests import digest_of, file_digest, folder_digest
from suite.errors import InputError
from suite.libraries import library_digests
from suite.plugin.expectations import Expectations
from suite.plugin.replay import variables_for_replay
from suite.plugin.settings import Assignment, Settings
from suite.plugin.variables import recorded_variables
from suite.processes import lifetime
from suite.runs import folder as run_folder
from suite.runs.claiming import LOCK_FILE, out_folder, require_writable, sole_writer
from suite.runs.folder import DRIVER_LIBRARY, FORMAT, SETUP_FILE, Run, Setup
from suite.runs.record import BENCHMARK, VALIDATION

# A new version of one of these packages could change the reference, the data or the launches.
_PACKAGES = ("numpy", "ml_dtypes", "pyopencl")
# The options that a resumed stage must keep.
_FIXED_OPTIONS = {VALIDATION: ("repeat",), BENCHMARK: ("rounds", "time_failures")}


def prepare(
    config: pytest.Config, settings: Settings
) -> tuple[Run, Assignment, Expectations, list[str]]:
    """Sets up a run. Its temporary folders and its lock are released when pytest ends."""
    options, pytest_flags = settings.options, config.option
    if options.names_several_devices:
        raise InputError("one pytest run tests one device; `clquant run` takes several")
    if BENCHMARK in settings.stages and (pytest_flags.numprocesses or 0) > 1:
        raise InputError("the benchmark runs in one worker: more would time each other")
    if pytest_flags.benchmark_json:
        require_writable(pytest_flags.benchmark_json.parent)
    notes = settings.selection.check()  # on what was skipped or assumed in the user's files

    resources = contextlib.ExitStack()
    config.add_cleanup(resources.close)
    mailboxes = tempfile.TemporaryDirectory(prefix="clquant-", ignore_cleanup_errors=True)
    resources.enter_context(mailboxes)  # the folder where workers post what they are doing
    if options.driver:  # two builds of a driver may share a version, and so their cached kernels
        resources.enter_context(private_kernel_caches())
    resources.enter_context(lifetime.ignoring_repeated_interrupts())
    resources.enter_context(lifetime.owning_children())

    if pytest_flags.clquant_device:
        device = msgspec.json.decode(pytest_flags.clquant_device, type=Device)
    else:
        device = settings.find_device()
    settings = replace(settings, specs=tuned_specs(settings.specs, options.tuning, device.info))
    notes += [note for spec in settings.specs for note in spec.tuning_notes]
    offers = {spec.label: offer_of(spec, device, options.case_timeout) for spec in settings.specs}
    notes += [offer.note for offer in offers.values() if offer.note]
    expectations = Expectations(settings, device)

    folder = resources.enter_context(out_folder(settings.out))
    if not os.path.isfile(folder / SETUP_FILE):  # noqa: PTH113  (never raises)
        folder /= run_folder.folder_name(device.info)  # --out is not a run folder itself
    if not pytest_flags.collectonly:
        resources.enter_context(sole_writer(folder))
    all_stages = pytest_flags.clquant_stage or settings.stages
    run = _open_run(folder, _setup_of(settings, device, offers, all_stages), settings)
    extra_ids = {}
    for stage in settings.stages:
        cases = extra_cases(settings.specs, settings.selection, stage, device.info, options.seed)
        extra_ids[stage] = [case.id for case in cases]
    assignment = Assignment(
        device=device,
        variables=variables_for_replay(settings, device),
        offers=offers,
        extra_cases=extra_ids,
        finished=frozenset(run.records),
        mailboxes=mailboxes.name,
        trials_to_skip=run.ended,  # they failed or were unsupported in an earlier round
    )
    return run, assignment, expectations, notes


def _open_run(folder: Path, new: Setup, settings: Settings) -> Run:
    """Returns a new run, or the stored run with the `new` set-up merged in. Writes nothing."""
    resume = settings.options.resume
    if not (folder / SETUP_FILE).exists():
        if resume:
            out, title = folder.parent, new.device.title
            others = "".join(f"; there is {other.name}" for other in run_folder.run_folders(out))
            raise InputError(f"--resume: {out} holds no run of {title}{others}")
        if any(file.name != LOCK_FILE for file in folder.glob("*")):
            raise InputError(f"{folder} holds other files: choose another --out")
        return Run(folder, new, [], {})

    if run_folder.is_archived(folder):
        raise InputError(f"{folder} is archived: choose another --out, or unpack its results")
    run = run_folder.read_run(folder)
    begun = [stage for stage in settings.stages if any(key.stage == stage for key in run.planned)]
    if begun and not resume:
        raise InputError(f"{folder} already holds a {begun[0]}: choose another --out, or --resume")
    if differences := _differences(run.setup, new, resumed_stages=begun):
        raise InputError(f"{folder} holds a run that differs in: {', '.join(differences)}")
    run.setup = msgspec.structs.replace(
        run.setup,
        implementations=run.setup.implementations | new.implementations,
        name=new.name or run.setup.name,
        # A benchmark's nodes replace the stored ones: only they say which equal node is timed.
        nodes=(BENCHMARK in settings.stages and new.nodes) or run.setup.nodes or new.nodes,
        options=new.options | run.setup.options,  # a resumed stage keeps its stored options
        stages=tuple(dict.fromkeys(run.setup.stages + new.stages)),
        offers=run.setup.offers | new.offers,
        digests=run.setup.digests | new.digests,
        libraries=run.setup.libraries | new.libraries,
    )
    return run


def _setup_of(
    settings: Settings, device: Device, offers: Mapping[str, Offer], stages: Sequence[str]
) -> Setup:
    """`stages` are all that the command will run on this device, in this process or after it."""
    drivers, files = settings.options.driver, settings.selection.files
    digests = {f"package {name}": importlib.metadata.version(name) for name in _PACKAGES}
    digests |= {f"file {name}": file_digest(path) for name, path in files.items()}
    if tunings := [spec.tuning_digest for spec in settings.specs if spec.tuning]:
        digests["tuning"] = digest_of(sorted(tunings))
    if device.library_digest:
        digests[DRIVER_LIBRARY] = device.library_digest
    libraries = {label: offer.libraries for label, offer in offers.items()}
    libraries[DRIVER_LABEL] = library_digests(Path(os.fsdecode(path)) for path in device.loaded)
    host = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    return Setup(
        format=FORMAT,
        suite_version=suite.__version__,
        suite_digest=folder_digest(SUITE_FOLDER),
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        seed=settings.options.seed,
        implementations={label: offer.digest for label, offer in offers.items()},
        driver_digest=file_digest(Path(drivers[0]), digits=64) if drivers else None,
        options=dict.fromkeys(settings.stages, settings.stored(device.info)),
        system=f"{device.system}, through an agent from {host}" if device.agent else host,
        device=device.info,
        environment={} if device.agent else recorded_variables(),
        name=settings.options.name or "",
        nodes=settings.selection.nodes,
        stages=tuple(stages),
        offers={name: offer.layers for name, offer in offers.items() if offer.layers is not None},
        digests=digests,
        libraries={label: found for label, found in libraries.items() if found},
    )


def _differences(old: Setup, new: Setup, resumed_stages: list[str]) -> list[str]:
    """Names each difference between the set-ups that could change a result."""
    # A new stage may add implementations, but a resumed stage must keep the ones that it had.
    shared = old.implementations.keys() & new.implementations.keys()
    same_code = all(old.implementations[label] == new.implementations[label] for label in shared)
    resumed_labels = [set(old.options[stage]["implementations"]) for stage in resumed_stages]
    same_labels = all(labels == set(new.implementations) for labels in resumed_labels)
    old_nodes, new_nodes = [node.case for node in old.nodes], [node.case for node in new.nodes]
    same_nodes = old_nodes == new_nodes or [] in (old_nodes, new_nodes)  # one may have no model
    same_libraries = old.libraries.get(DRIVER_LABEL) == new.libraries.get(DRIVER_LABEL)
    same_version = old.device.driver_version == new.device.driver_version
    same = {
        "device": old.device.identity == new.device.identity and same_version,
        "driver": old.driver_digest == new.driver_digest,
        "the driver's libraries": same_libraries,
        "seed": old.seed == new.seed,
        "the model's nodes": same_nodes,
        "suite": (old.suite_version, old.suite_digest) == (new.suite_version, new.suite_digest),
        "environment variables": old.environment == new.environment,
        "implementations": same_code and same_labels,
    }
    for stage in resumed_stages:
        for name in _FIXED_OPTIONS[stage]:
            same[name] = old.options[stage].get(name) == new.options[stage].get(name)
    for name, digest in new.digests.items():
        same[name] = name not in old.digests or old.digests[name] == digest  # files may be added
    return [name for name, is_same in same.items() if not is_same]
