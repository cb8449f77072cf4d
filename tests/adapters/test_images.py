"""Images over tensors and scratch buffers."""

from dataclasses import replace

import numpy as np
import pytest

from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase, Plan
from suite.backend.arguments import checked
from suite.backend.images import ImageCopy, with_image_copies
from suite.backend.launch import Image, Launch, Scratch, Tensor
from suite.errors import InputError
from suite.tensor.info import info_of

X = np.arange(7 * 3 * 4, dtype=np.float32)
LAYOUTS = dict.fromkeys(("x", "y"), layout_of(info_of(X)))
DOUBLE = """
kernel void flat(read_only image1d_buffer_t x, write_only image1d_buffer_t y) {
  int at = get_global_id(0);
  write_imagef(y, at, 2 * read_imagef(x, at));
}
kernel void square(read_only image2d_t x, write_only image2d_t y) {
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  write_imagef(y, at, 2 * read_imagef(x, at));
}"""
READ = """
kernel void gather(read_only image2d_t x, global float4 *y) {
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  y[at.y * 7 + at.x] = read_imagef(x, at);
}"""


def double(source, target, *size):
    images = tuple(Image(buffer, "RGBA", "FLOAT", *size) for buffer in (source, target))
    return Launch(DOUBLE, (), "flat" if len(size) == 1 else "square", images, size, None)


def gather(source):
    arguments = Image(source, "RGBA", "FLOAT", 7, 3), Tensor("y")
    return Launch(READ, (), "gather", arguments, (7, 3), None)


def plans():
    x, y, held = Tensor("x"), Tensor("y"), Scratch("held", X.nbytes)
    return {
        "1d": (Plan([double(x, y, 21)], LAYOUTS), 2),
        "2d": (Plan([double(x, y, 7, 3)], LAYOUTS), 2),
        "mixed": (Plan([double(x, held, 7, 3), double(held, y, 21)], LAYOUTS), 4),
        "prepared": (Plan([gather(held)], LAYOUTS, [double(x, held, 21)]), 2),
    }


@pytest.mark.parametrize("name", plans())
def test_kernels_read_and_write_through_images(context, name):
    plan, factor = plans()[name]
    assert not any(map(context.misfit, plan.all_launches))
    case = OpenCLCase(context, plan)
    for x in (X, -X):
        case.load({"x": x}, {"y": np.ones_like(X)})
        case.run()
        observed = case.read()
        assert not observed.faults
        np.testing.assert_array_equal(observed.outputs["y"], factor * x)


@pytest.mark.parametrize(
    "addition",
    ["// no write_imagef here", 'constant char text[] = "write_imagef";', DOUBLE],
    ids=["comment", "text", "another_kernel"],
)
def test_an_image_that_is_only_read_is_not_copied_around_a_timed_launch(addition):
    launch = replace(gather(Tensor("x")), source=f"{READ}\n{addition}")
    assert with_image_copies([], [launch])[1] == [launch]


def test_only_the_written_image_is_copied_back():
    launch = double(Tensor("x"), Tensor("y"), 21)
    before, itself, after = with_image_copies([], [launch])[1]
    assert (before.image.over.name, itself, after.image.over.name) == ("y", launch, "y")


def test_the_driver_tells_what_a_macro_hides(context):
    source = "#define IN(name) read_only image1d_buffer_t name\n#define OUT write_only\n"
    source += DOUBLE.replace("read_only image1d_buffer_t x, write_only", "IN(x), OUT")
    launch = replace(double(Tensor("x"), Tensor("y"), 21), source=source)
    assert len(with_image_copies([], [launch])[1]) == 5
    launch = checked(launch, context.parameters(launch))
    assert with_image_copies([], [launch])[1][1:] == [launch, ImageCopy(launch.images[1], False)]


def test_an_image_that_the_device_cannot_make_is_a_misfit(context):
    x, y, info = Tensor("x"), Tensor("y"), context.info
    assert "allows" in context.misfit(double(x, y, info.max_image_buffer_pixels + 1))
    assert "allows" in context.misfit(double(x, y, 1, info.max_image2d_size[1] + 1))
    assert "empty" in context.misfit(double(x, y, 0))
    odd = Launch(READ, (), "gather", (Image(x, "BGRA", "FLOAT", 1, 1), y), (1,), None)
    assert "CL_BGRA and CL_FLOAT" in context.misfit(odd)


def test_an_image_must_lie_within_its_buffer(context):
    with pytest.raises(InputError, match="352 bytes lies over x, which has 336"):
        OpenCLCase(context, Plan([double(Tensor("x"), Tensor("y"), 22)], LAYOUTS))
