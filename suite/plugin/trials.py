"""Names a record's key in a pytest node id, so that the controller knows it even after a crash."""

import re

from suite.runs.record import Key

# The modules' tests are named test_validation_... and test_benchmark_...
_NODE_ID = re.compile(r"::test_(validation|benchmark)_\w+\[([^@]+)@([^#]+)(?:#(\d+))?\]$")


def parameter_id(key: Key) -> str:
    return f"{key.case}@{key.impl}" + (f"#{key.round}" if key.round else "")


def key_of(node_id: str) -> Key | None:
    match = _NODE_ID.search(node_id)
    return Key(match[1], match[2], match[3], int(match[4] or 0)) if match else None
