"""What manifests offer the kernels of products and convolutions."""

import pytest
from helpers import record_of, records
from reproducing import needs_c, reproduced

from suite.adapters.interface import outline_of
from suite.adapters.manifest.expressions import evaluate, fixed_point
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.scope import Scope
from suite.adapters.spec import STOCK_FOLDER, parse_specs
from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.errors import InputError
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.stages import multipliers_of

SOURCE = """
// One image of a batch. x and y are NCHW, and the weights OIHW.
kernel void pointwise_int8(global const char *x, global const char *weights, global int *y,
                           int x_start, int x_plane, int y_start, int y_plane, int channels) {
  int pixel = get_global_id(0), out = get_global_id(1), sum = 0;
  for (int c = 0; c < channels; c++)
    sum += TERM(x[x_start + c * x_plane + pixel], weights[out * channels + c]);
  y[y_start + out * y_plane + pixel] = sum;
}
// Four outputs a work-item, with no tail.
kernel void by_fours(global const char *x, global const char *weights, global int *y,
                     int k, int weights_stride, int y_stride) {
  int four = get_global_id(0), row = get_global_id(1);
  int4 sums = 0;
  for (int i = 0; i < k; i++)
    sums += x[row * k + i] * convert_int4(vload4(four, weights + i * weights_stride));
  vstore4(sums, four, y + row * y_stride);
}
kernel void on_images(read_only image2d_t x, read_only image1d_buffer_t weights,
                      write_only image2d_t y, int fours) {
  const sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  int4 sums = 0;
  for (int i = 0; i < fours; i++)
    sums += read_imagei(x, nearest, (int2)(i, at.y)) * read_imagei(weights, at.x * fours + i);
  write_imagei(y, at, (int4)(sums.x + sums.y + sums.z + sums.w));
}
"""
HEAD = """
source = "own.cl"
[supports]
input_types = { x = ["int8"], weights = ["int8"] }
output_stages = ["none"]
when = ["bias is None", "weight_zero_point == 0"]
"""
NCHW = f"""
layer = "quantized_conv2d"
prelude = '''
#define WIDEN(v) ((int)(v))
'''
{HEAD}
[tensors]
x.order = "NCHW"
y.order = "nchw"
weights.order = "OIHW"
[defines]
"TERM(a, b)" = "f'(WIDEN(a) - ({{src_zero_point}})) * (b)'"
[[kernel]]
entry = "f'pointwise_{{x.dtype}}'"
for_each = {{ image = "range(batch)" }}
global_size = ["height * width", "n"]
arguments = [
    {{ tensor = "x" }}, {{ tensor = "weights" }}, {{ tensor = "y" }},
    {{ int = "[image * x.stride(0) + x.offset, x.stride(3)]", spread = true }},
    {{ int = "[each // 4 for each in (image * y.stride(0), y.stride(3))]", spread = true }},
    {{ int = "channels" }},
]
"""
PADDED = f"""
layer = "quantized_fully_connected"
prelude = "#define TERM(a, b) 0"
{HEAD}
[tensors]
weights = {{ order = [1, 0], pad_to = [4, 1] }}
y = {{ pad_to = 4 }}
[[kernel]]
entry = "by_fours"
global_size = ["ceil_div(n, 4)", "m"]
arguments = [
    {{ tensor = "x" }}, {{ tensor = "weights" }}, {{ tensor = "y" }},
    {{ int = "k" }}, {{ int = "weights.stride(1)" }}, {{ int = "y.stride(-2) // 4" }},
]
"""
IMAGES = f"""
layer = "quantized_fully_connected"
prelude = "#define TERM(a, b) 0"
{HEAD}
[[kernel]]
entry = "on_images"
global_size = ["n", "m"]
arguments = [
    {{ tensor = "x", image = "char4", width = "k // 4", height = "m" }},
    {{ tensor = "weights", image = "char4" }},
    {{ tensor = "y", image = "int", width = "n", height = "m" }},
    {{ int = "k // 4" }},
]
"""
POINTWISE = "quantized_conv2d-int8-int8-3x5x7x6-n9-k1x1-zx-4-sums-random"
PRODUCT = "quantized_fully_connected-int8-int8-5x12-n7-sums-random"
PREPARATION = '[[preparation]]\nentry = "p"\nglobal_size = 1\narguments = [{ %s }]\n[[kernel]]'


@pytest.fixture
def written(tmp_path):
    def write(text, old="", new=""):
        assert old in text + SOURCE
        (tmp_path / "own.cl").write_text(SOURCE.replace(old, new))
        (tmp_path / "own.toml").write_text(text.replace(old, new))
        return tmp_path / "own.toml"

    return write


@pytest.mark.parametrize(
    ("text", "case", "old", "new", "verdict", "words"),
    [
        (NCHW, POINTWISE, "", "", "exact", ""),
        (NCHW, POINTWISE, 'x.order = "NCHW"', 'x.order = "NHWC"', "fail", "elements differ"),
        (NCHW, POINTWISE, "range(batch)", "range(batch - 1)", "fail", "never written"),
        (NCHW, POINTWISE, "range(batch)", "batch", "fail", "for_each.image: 'batch' gives no list"),
        (NCHW, POINTWISE, "range(batch)", "range(1025)", "unsupported", "1,025 launches"),
        (NCHW, POINTWISE, "range(batch)", "range(10 ** 12)", "fail", "a list has at most"),
        (NCHW, POINTWISE, "pointwise_{", "point wise_{", "fail", "entry: 'point wise_int8' is no"),
        (NCHW, POINTWISE, " * (b)'", " * (b) \\\\n int a;'", "fail", "is not one line"),
        (NCHW, POINTWISE, "((int)(v))", "((int)(v))\noops", "fail", "prelude:2"),
        (NCHW, POINTWISE.replace("int8-int8", "int8-uint8"), "", "", "unsupported", "weights has no"),
        (NCHW, POINTWISE.replace("-sums", ""), "", "", "unsupported", "has no double_rounding"),
        (PADDED, PRODUCT, "", "", "exact", ""),
        (PADDED, PRODUCT, "y = { pad_to = 4 }", "", "fail", "wrote into the padding"),
        (PADDED, PRODUCT, "ceil_div(n, 4)", "ceil_div(n, 4) + 1", "fail", "wrote"),
        (PADDED, PRODUCT, "pad_to = 4", "pad_to = 0", "fail", "tensors.y.pad_to"),
        (PADDED, PRODUCT, "y = { pad_to = 4 }", 'y.order = "NCHW"', "unsupported", "for 4 axes"),
        (IMAGES, PRODUCT, "", "", "exact", ""),
        (IMAGES, PRODUCT, "(int2)(i, at.y)", "(int2)(i, at.y & 3)", "fail", "elements differ"),
        (IMAGES, PRODUCT, 'width = "n"', 'width = "n + 1"', "fail", "its buffer only 140"),
        (IMAGES, PRODUCT, '"k // 4" }', '"k // 4 + x.offset" }', "fail", "cannot read x.offset"),
    ],
    ids=lambda value: value[-24:].strip(),
)  # fmt: skip
def test_on_a_case(context, written, text, case, old, new, verdict, words):
    record = record_of(context, written(text, old, new), case)
    assert record.verdict == verdict, record.detail
    assert words in record.detail


@pytest.mark.slow
@needs_c
@pytest.mark.parametrize(
    ("text", "case", "old", "words"),
    [
        (NCHW, POINTWISE, "", "1 exact"),
        (IMAGES, PRODUCT, "", "1 exact"),
        (PADDED, PRODUCT, "", "1 exact"),
        (PADDED, PRODUCT, "y = { pad_to = 4 }", "y: wrote outside its elements"),
    ],
    ids=["nchw", "images", "padded", "unpadded"],
)
def test_export_carries_it(written, tmp_path, text, case, old, words):
    done = reproduced(tmp_path / "out", f"--impl={written(text, old)}", f"--case={case}")
    assert words in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[[kernel]]", PREPARATION % 'tensor = "x"', "not timed, so it cannot take x.*: weights"),
        ("[[kernel]]", PREPARATION % 'tensor = "y", image = "int"', "cannot take y"),
        ("[[kernel]]", PREPARATION % 'scratch = "s"', r"preparation\[0\].*size for s under"),
        ('{ x = ["int8"], weights = ["int8"] }', '["int8"]', "needs those of each input"),
        ('weights = ["int8"]', 'w = ["int8"]', "'w' is none of the inputs x, weights"),
        ('weights = ["int8"]', "weights = []", "input_types: it must name a type"),
        ('output_stages = ["none"]', "", "supports.output_stages: .* needs it"),
        ('["none"]', '["gemmlowp"]', "one of double_rounding, single_rounding, float, none"),
        ("[supports]", '[supports]\narithmetics = ["int4"]', "one of float32, float16, int8"),
        ("[supports]", '[supports]\nvalues = { of = ["y"] }', "values.of: 'y' is none"),
        ('"char4" }', '"char3" }', "image: it must be a pixel's type"),
        ('image = "int", ', "", "image: it must be a pixel's type"),
        ('width = "n", ', "", "a height needs a width"),
        ('"k // 4" }', '"k", image = "int" }', "int takes no image"),
        ('"on_images"', '"on images"', "entry: 'on images' is no name"),
        ('"on_images"', "\"f'{kind}'\"", "entry: unknown name kind"),
        ("[[kernel]]", '[tensors]\nz.pad_to = 4\n[[kernel]]', "'z' is none of the tensors"),
        ("[[kernel]]", '[tensors]\nx.order = [0, 0]\n[[kernel]]', "each axis once"),
        ("[[kernel]]", '[tensors]\nx.order = "CHW"\n[[kernel]]', "one of NHWC, NCHW"),
        ("[[kernel]]", '[tensors]\nx.pad_to = "x.stride(0)"\n[[kernel]]', "follow from it"),
        ("[[kernel]]", '[defines]\n"F(a" = 1\n[[kernel]]', "no name for a macro"),
    ],
)  # fmt: skip
def test_a_mistake_names_its_key(written, old, new, message):
    with pytest.raises(InputError, match=message):
        load_manifest(written(IMAGES, old, new))


def narrowed(folder, manifest, when):
    text = (STOCK_FOLDER / f"{manifest}.toml").read_text()
    text = text.replace('source = "', f'source = "{STOCK_FOLDER}/')
    (folder / "own.toml").write_text(text.replace("[supports]", f'[supports]\nwhen = "{when}"'))
    return folder / "own.toml"


def values_of(context, case):
    table = load_manifest(STOCK_FOLDER / f"{case.layer}.toml").table
    return Scope(table, outline_of(case), context.info).values


def test_the_sizes_of_a_convolution(context):
    case = case_of(
        "quantized_conv2d-int8-int8-2x9x11x6-n4-k3x2-stride2x1-pad1x0x2x3-groups2-random"
    )
    sizes = "batch, height, width, channels, out_height, out_width, kernel_height, kernel_width"
    values = values_of(context, case)
    assert evaluate(sizes, values) == (2, 9, 11, 6, 4, 15, 3, 2)
    assert evaluate("m, n, k, stride, padding", values) == (120, 4, 18, [2, 1], [1, 0, 2, 3])


@pytest.mark.parametrize(
    ("real", "pair"),
    [(0.25, (1 << 30, -1)), (3, (3 << 29, 2)), (1 - 2**-40, (1 << 30, 1)), (2**-33, (0, 0))],
)
def test_fixed_point(real, pair):
    assert fixed_point(real) == pair


def test_the_multiplier_is_the_stages(context):
    for case in Selection(layers=("rescale",)).validation_cases():
        values = values_of(context, case)
        wanted = multipliers_of(parameters_of(case.parameters(), case.inputs["sums"]))
        found = evaluate("broadcast(multiplier, n), broadcast(shift, n)", values)
        if case.output_stage == "float":
            assert found == (wanted.real.tolist(), [0] * case.channels)
        else:
            assert found == (wanted.multiplier.tolist(), wanted.shift.tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manifest", "when"),
    [
        ("matmul_q4_0", "m == 1 and k == 4096 and n % 64 == 0"),
        ("matmul_q8_0", "arithmetic == 'int8' and m % 8 == 0 and n % 128 == 0 and k % 512 == 0"),
        ("quantized_fully_connected", "output_stage is None and k % 64 == 0 and n % 24 == 0"),
        ("quantized_conv2d", "groups == channels == n and n % 8 == 0 and kernel_height == 5"),
        ("quantized_conv2d", "weights.shape[1:3] == (3, 3) and stride == [2, 2] and channels == 3"),
        ("rescale", "per_channel and bias is None and n % 48 == 0 and output_stage == 'float'"),
    ],
)
def test_a_narrow_kernel_gets_thirty_cases(context, tmp_path, manifest, when):
    path = narrowed(tmp_path, manifest, when)
    selection = Selection(layers=(load_manifest(path).table.layer,))
    drawn = list(extra_cases(parse_specs([str(path)]), selection, "validation", context.info, 0))
    cases = [*selection.validation_cases(), *drawn]
    verdicts = [each.verdict for each in records(context, path, cases) if each.is_evidence]
    assert len(verdicts) >= 30
    assert set(verdicts) <= {"exact", "permitted"}
    assert len({case.outputs["y"].shape for case in drawn}) >= 3
    assert len({case.pattern for case in drawn}) >= 2


@pytest.mark.parametrize(
    ("manifest", "when", "wanted"),
    [
        ("matmul_q8_0", "arithmetic == 'float32'", "q8_0-float32-1x4096-n14336-order_free"),
        ("quantized_fully_connected", "output_stage is None and not bias", "128x768-n3072-zx-11-sums"),
        ("quantized_conv2d", "x.dtype == 'uint8' and groups > 1", "x56x56x144-n144-k3x3"),
        ("rescale", "not per_channel", "4096x256-z3-bias-repeated"),
    ],
)  # fmt: skip
def test_a_narrow_kernel_is_timed_at_the_benchmarks_sizes(
    context, tmp_path, manifest, when, wanted
):
    path = narrowed(tmp_path, manifest, when)
    cases = list(extra_cases(parse_specs([str(path)]), Selection(), "benchmark", context.info, 0))
    assert sum(wanted in each.id for each in cases) == 1
    assert all(
        evaluate(when, Scope(load_manifest(path).table, outline_of(each), context.info).values)
        for each in cases
    )


def test_a_narrow_kernel_gets_the_users_shape(context, tmp_path):
    specs = parse_specs([str(narrowed(tmp_path, "quantized_fully_connected", "bias is None"))])
    cases = list(extra_cases(specs, Selection(shapes=((5, 48),)), "validation", context.info, 0))
    assert {(case.shape, case.bias) for case in cases} == {((5, 48), False)}
