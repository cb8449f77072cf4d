"""The table of kinds of implementation. Run as a script, this rewrites the manual's."""

import importlib.util
import re
from pathlib import Path

import pytest
from helpers import offer

from suite.adapters.bridge.survey import GGML_LAYERS
from suite.adapters.kinds import KINDS
from suite.adapters.spec import parse_specs
from suite.errors import InputError
from suite.reference import LAYERS

PAGE = Path(__file__).parents[2] / "docs/implementations.md"
TABLE = re.compile(r"^\| Implementation \| Layers \|\n(\|.*\n)*", re.MULTILINE)
# These cannot be surveyed without a build of the user's.
DECLARED_LAYERS = {"ggml": GGML_LAYERS}


def offered_layers(name):
    if name in DECLARED_LAYERS:
        return DECLARED_LAYERS[name]
    found = offer(name)
    assert not found.refusal
    return list(filter(found.includes, LAYERS))


def table_of_layers():
    built_in = [name for name, kind in KINDS.items() if name[0] != "." and not kind.is_bridge]
    rows = (f"| `{name}` | {in_words(offered_layers(name))} |\n" for name in built_in)
    return "".join(["| Implementation | Layers |\n|---|---|\n", *rows])


def in_words(offered):
    lacking = [layer for layer in LAYERS if layer not in offered]
    if len(offered) <= len(lacking):
        return ", ".join(f"`{layer}`" for layer in LAYERS if layer in offered)
    return "All but " + ", ".join(f"`{layer}`" for layer in lacking) if lacking else "All"


@pytest.mark.slow
def test_the_manual_says_which_implementation_offers_which_layer():
    for package in ("torch", "onnxruntime", "ai_edge_litert"):
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    assert TABLE.search(PAGE.read_text())[0] == table_of_layers(), f"run {__file__} to update it"


def test_a_layer_with_several_manifests_is_offered_once():
    layers = offer("stock").layers
    assert sorted(layers) == sorted(set(layers))


def test_the_manual_describes_every_built_in_kind_and_its_options():
    for name, kind in KINDS.items():
        if not name.startswith("."):
            row = re.search(rf"^\| `{kind.usage or name}` \|.*", PAGE.read_text(), re.MULTILINE)[0]
            switches = [f"`{switch}`" for choices in kind.switches for switch in choices]
            keys = [f"{key}=" for key in kind.keys]
            assert [word for word in switches + keys if word not in row] == []


@pytest.mark.parametrize(
    ("text", "label", "options"),
    [
        ("Tuned:no-fma, gpu-shape", "tuned:no-fma,gpu-shape", ("no-fma", "gpu-shape")),
        ("ggml:mine=torch:cuda", "ggml:mine", ("cuda",)),
    ],
)
def test_labels_and_options(text, label, options):
    (spec,) = parse_specs([text])
    assert (spec.label, spec.options) == (label, options)


@pytest.mark.parametrize("text", ["torch:cpu,cuda", "stock:fast", ".py", "ggml:threads=2", "nil"])
def test_a_wrong_implementation_is_refused(text):
    with pytest.raises(InputError, match="--impl"):
        parse_specs([text])


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table_of_layers(), PAGE.read_text()))
