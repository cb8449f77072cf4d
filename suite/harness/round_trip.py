"""Measures how much of a user's tensor survives being quantized and restored."""

import math

import numpy as np

from suite.datasets.case import Case
from suite.reference.layer import Call, Layer, Tensors
from suite.runs.record import RoundTrip

_CHUNK = 1 << 20


def round_trip(case: Case, layer: Layer, call: Call, outputs: Tensors) -> RoundTrip | None:
    if case.tensor is None or layer.restore is None:
        return None
    largest = error_power = signal_power = 0.0
    count = 0
    with np.errstate(all="ignore"):
        original, restored = call.inputs[layer.source].ravel(), layer.restore(call, outputs).ravel()
        for start in range(0, original.size, _CHUNK):
            signal = original[start : start + _CHUNK].astype(np.float64)
            error = np.abs(restored[start : start + _CHUNK] - signal)
            finite = np.isfinite(error)
            count += int(finite.sum())
            largest = max(largest, float(error.max(initial=0, where=finite)))
            error_power += float(np.square(error).sum(where=finite))
            signal_power += float(np.square(signal).sum(where=finite))
    if not count:
        return None
    error_rms, signal_rms = math.sqrt(error_power / count), math.sqrt(signal_power / count)
    return RoundTrip(case.tensor.label, largest, error_rms, signal_rms, case.codes_in_words)
