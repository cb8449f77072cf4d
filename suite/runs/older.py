"""Fills in what records of the first release lack. Only here is a shape read from an id."""

import math
import re

import msgspec

from suite.runs.record import DEVICE_LAYERS, Key, Record

_SHAPE = re.compile(r"(?<=-)(\d+(x\d+)*|scalar)(?=-|$)")
# A product's id holds the shape of x, which ends in K, and then N.
_PRODUCT = re.compile(r"(?<=-)(?P<rows>(\d+x)*)(?P<k>\d+)-n(?P<n>\d+)(?=-|$)")


def upgraded(records: dict[Key, Record]) -> dict[Key, Record]:
    if any(record.series for record in records.values()):
        return records
    return {key: _upgraded(record) for key, record in records.items()}


def _upgraded(record: Record) -> Record:
    case, timing = record.case, record.timing
    if timing is None or record.layer in DEVICE_LAYERS:
        return record
    if product := _PRODUCT.search(case):
        m, k, n = _elements(product["rows"]), int(product["k"]), int(product["n"])
        # In a series the weights grow, while the rows of x stay.
        series = _PRODUCT.sub(r"\g<rows>K-nN", case, count=1)
        size = max(m * k, k * n, m * n)
        timing = msgspec.structs.replace(timing, operations=2 * m * k * n, arithmetic="int8")
    elif shape := _SHAPE.search(case):
        series = _SHAPE.sub(f"rank{shape[0].count('x') + 1}", case, count=1)
        size = _elements(shape[0])
    else:
        return record
    return msgspec.structs.replace(record, series=series, size=size, timing=timing)


def _elements(shape: str) -> int:
    return math.prod(map(int, re.findall(r"\d+", shape)))
