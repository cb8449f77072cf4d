import pytest
from made_models import node_cases, onnx_stack, selection_of

from suite.datasets.nodes.dimensions import Dimensions
from suite.errors import InputError

BERT = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), ("batch", "sequence"))
TWO_KINDS = {"image": ("batch", 3, "", ""), "text": ("batch", "length"), "flag": (1,)}


@pytest.mark.parametrize(
    "words",
    [
        ["2x128"],
        ["(2, 128)"],
        ["2x128"] * 3,
        ["input_ids=2x128"],
        ["input_ids=2,128,attention_mask=2,128,token_type_ids=2,128"],
        ["input_ids=2x128 attention_mask=2x128"],
        ["batch=2", "sequence = 128"],
        ["batch=2, sequence=128"],
    ],
)
def test_shapes_for_three_inputs_as_users_type_them(words):
    dimensions = Dimensions(words)
    assert dimensions.filled(BERT) == dict.fromkeys(BERT, (2, 128))
    assert dimensions.used == set(dimensions.words)
    assert not dimensions.assumed


def test_only_a_batch_size_is_assumed():
    dimensions = Dimensions(["sequence=9"])
    assert dimensions.filled(BERT) == dict.fromkeys(BERT, (1, 9))
    assert dimensions.assumed
    with pytest.raises(InputError, match=r"input_ids \[batch, sequence\].* with --shape 1x128$"):
        Dimensions([]).filled(BERT)
    with pytest.raises(InputError, match=r"--shape image=1x3x128x128 --shape text=1x128$"):
        Dimensions([]).filled(TWO_KINDS)


def test_each_shape_finds_the_input_that_it_fits():
    found = Dimensions(["4x77", "4x3x32x48"]).filled(TWO_KINDS)
    assert found == {"image": (4, 3, 32, 48), "text": (4, 77)}
    found = Dimensions(["1x5", "1x7"]).filled({"a": ("n", "source"), "b": ("n", "target")})
    assert found == {"a": (1, 5), "b": (1, 7)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["1x128", "1x64"], "makes sequence 64, but it is 128 already"),
        (["input_ids=128"], r"does not fit its input input_ids \[batch, sequence\]"),
        (["sequense=128"], "--shape sequense=128 fits no input"),
        (["sequence=0"], "sizes of 1 or more"),
    ],
)
def test_bad_shapes(words, message):
    with pytest.raises(InputError, match=message):
        Dimensions(words).filled(BERT)


def test_a_shape_is_never_ignored(tmp_path):
    path = onnx_stack(tmp_path / "m.onnx", shape=(1, 16))
    assert node_cases(selection_of(path, "1x16"))
    with pytest.raises(InputError, match=r"--shape 8x16 fits no input.*x \[1, 16\]"):
        selection_of(path, "8x16")
