"""Finds out an implementation's `Offer`: its layers and its digest. Refuses a faulty file."""

from collections.abc import Sequence

import msgspec

from suite.adapters.kinds import imported
from suite.adapters.manifest.reading import load_manifest, manifests_digest
from suite.adapters.offer import Offer, Started, builtin_digest, offer_from_child
from suite.adapters.spec import SUITE_FOLDER, Spec
from suite.adapters.trace.layer import trace_variables
from suite.devices.survey import Device
from suite.digests import digest_of, folder_digest
from suite.errors import ImplementationError, InputError
from suite.processes.child import call_in_child
from suite.runs.device import DeviceInfo


def tuned_specs(specs: list[Spec], files: Sequence[str], device: DeviceInfo) -> list[Spec]:
    """Gives each spec its --tuning file. A child process checks them, since that loads OpenCL."""
    if not files:
        return specs
    try:
        return list(call_in_child("suite.adapters.tunings:with_tunings", specs, files, device))
    except ImplementationError as error:
        raise InputError(f"--tuning: {error.detail}") from None


def offer_of(spec: Spec, device: Device, timeout: float) -> Offer:
    offer: Offer = imported(spec.kind.survey)(spec, device, timeout)
    if not spec.tuning:
        return offer
    digest = digest_of([offer.digest, spec.tuning_digest])
    return msgspec.structs.replace(offer, digest=digest, tuning=str(spec.tuning))


def survey_tuned(spec: Spec, device: Device, timeout: float) -> Offer:
    return Offer(builtin_digest(spec, folder_digest(SUITE_FOLDER / "impl")))


def survey_manifests(spec: Spec, device: Device, timeout: float) -> Offer:
    manifests = [load_manifest(path) for path in spec.manifests]
    digest = manifests_digest(manifests)
    layers = tuple(dict.fromkeys(manifest.table.layer for manifest in manifests))
    return Offer(digest if spec.is_users_own else builtin_digest(spec, digest), layers)


def survey_python_file(spec: Spec, device: Device, timeout: float) -> Offer:
    assert spec.path is not None
    try:
        source = spec.path.read_bytes()
        compile(source, spec.path, "exec")
    except (SyntaxError, ValueError, OSError) as error:
        raise InputError(f"--impl {spec.path}: {error}") from None
    start = "suite.adapters.dependencies:start_python_file"
    try:
        variables, note = trace_variables(device.info), ""
    except InputError as error:
        variables, note = {}, f"If {spec.label} uses OpenCL, it is not traced: {error}"
    offer = offer_from_child(start, spec, device, timeout, source, variables)
    return msgspec.structs.replace(offer, note=note)


def survey_peer(spec: Spec, device: Device, timeout: float) -> Offer:
    digest = builtin_digest(spec, *spec.package_versions())
    return offer_from_child(f"{__name__}:_start_peer", spec, device, timeout, to_digest=digest)


def _start_peer(spec: Spec, device: Device) -> Started:
    peer_class = imported(spec.kind.peer)
    return Started(layers=peer_class(*spec.options).layers)
