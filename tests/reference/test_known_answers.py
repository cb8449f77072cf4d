"""One small input for each kind of fault seen in the field."""

import json
from pathlib import Path

import numpy as np
import pytest

from suite import impl, reference

ANSWERS = json.loads(Path(__file__).with_name("known_answers.json").read_text())


def value_of(item):
    if not isinstance(item, dict):
        return item
    return np.array([float(value) for value in item["values"]], item["dtype"]).reshape(
        item["shape"]
    )


@pytest.mark.parametrize("module", [reference, impl], ids=["reference", "opencl"])
@pytest.mark.parametrize("answer", ANSWERS, ids=lambda answer: answer["why"])
def test_known_answer(module, answer):
    arguments = {name: value_of(item) for name, item in answer["args"].items()}
    result = getattr(module, answer["layer"])(**arguments)
    outputs = result if isinstance(result, tuple) else [result]
    for got, wanted in zip(outputs, answer["outputs"], strict=True):
        np.testing.assert_array_equal(got, value_of(wanted), strict=True)
