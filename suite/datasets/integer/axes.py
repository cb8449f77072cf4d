"""The sizes and windows of the integer layers' generated cases (see covering.py for `Space`).

A *path* is a kind of size or window for which runtimes have a kernel. Each path is combined with
every type, zero point and output stage of options.py. Sizes are arbitrary within their class.
A *demand*, such as {"K": (ALIGNED,), "N": (ALIGNED, ODD)}, asks for a case of each combination.
"""

from dataclasses import dataclass, replace
from random import Random
from typing import Any

from suite.datasets import products
from suite.datasets.covering import DATA, Demand, Levels, Space
from suite.datasets.integer import options
from suite.datasets.integer.cases import convolution, fully_connected, rescale
from suite.datasets.integer.options import ORDINARY, PRODUCT_AXES, RARE_DATA, RESCALE_AXES
from suite.datasets.integer.staged import CONVOLUTION, FULLY_CONNECTED, RESCALE, StagedCase
from suite.datasets.products import ALIGNED, ALIGNMENTS, IN_FOURS, LARGE, ODD, SIDES, SMALL, TILE
from suite.tensor.types import Shape

_DENSE, _GROUPED, _DEPTHWISE, _DEPTH_MULTIPLIER = "dense", "grouped", "depthwise", "multiplied"
_IMAGES = ((7, 9), (8, 8), (9, 12), (11, 13), (12, 7), (14, 17))
_CHANNELS: dict[str, tuple[int, ...]] = {
    ALIGNED: (16, 32, 64),
    ODD: (5, 7, 15, 17, 33, 37, 67),
    IN_FOURS: (4, 8, 12, 20, 36),
}
_CHANNELS_BY_SIZE = {
    SMALL: _CHANNELS,
    TILE: {ALIGNED: (128, 160), ODD: (131,), IN_FOURS: (132, 196)},
    LARGE: SIDES[LARGE],
}


@dataclass(frozen=True)
class _Path:
    """A convolution's path. Each case draws a window size from `kernels`, and an image size."""

    kernels: tuple[Shape, ...] = ((3, 3),)
    stride: Shape = (1, 1)
    dilation: Shape = (1, 1)
    weights: str = _DENSE  # how the channels are grouped
    images: tuple[Shape, ...] = _IMAGES
    channels: tuple[int, ...] = ()  # of the input, where they are part of the path
    may_pad: bool = True
    size: str = SMALL  # the class of its channel counts


_1X1, _5X5 = ((1, 1),), ((5, 5),)
_OBLONG, _ALONG_A_ROW = ((3, 2), (2, 5), (5, 4), (1, 3), (3, 1)), ((1, 3), (1, 5), (1, 7))
_ONE_ROW = ((1, 19), (1, 32), (1, 67))
_PATHS = {
    "3x3": _Path(),
    "1x1": _Path(_1X1, may_pad=False),
    "1x1, strided": _Path(_1X1, stride=(2, 2), may_pad=False),
    "1x1, padded": _Path(_1X1),
    "1x1, one pixel": _Path(_1X1, images=((1, 1),), may_pad=False),
    "1x1, grouped": _Path(_1X1, weights=_GROUPED, may_pad=False),
    "1x1, large": _Path(_1X1, images=_IMAGES[:2], may_pad=False, size=LARGE),
    "3x3, strided": _Path(stride=(2, 2)),
    "3x3, large image": _Path(images=((28, 28), (33, 35))),
    "3x3, many channels": _Path(images=_IMAGES[:2], size=TILE),
    "first layer": _Path(((3, 3), (7, 7)), (2, 2), images=((17, 19), (32, 32)), channels=(3,)),
    "one channel": _Path(channels=(1,)),
    "5x5": _Path(_5X5),
    "oblong": _Path(_OBLONG),
    "unequal strides": _Path(((3, 3), (3, 2)), stride=(3, 2)),
    "dilated": _Path(dilation=(2, 2)),
    "unequal dilations": _Path(dilation=(2, 3)),
    "strided and dilated": _Path(((3, 2),), stride=(1, 2), dilation=(3, 1)),
    "1-D": _Path(_ALONG_A_ROW, images=_ONE_ROW),
    "1-D, upright": _Path(((3, 1), (5, 1)), stride=(2, 1), images=((19, 1), (32, 1))),
    "patches": _Path(((4, 4),), stride=(4, 4), images=((4, 4), (8, 12)), may_pad=False),
    "grouped": _Path(weights=_GROUPED),
    "depthwise 3x3": _Path(weights=_DEPTHWISE),
    "depthwise 3x3, strided": _Path(stride=(2, 2), weights=_DEPTHWISE),
    "depthwise 5x5": _Path(_5X5, weights=_DEPTHWISE),
    "depthwise 5x5, strided": _Path(_5X5, stride=(2, 2), weights=_DEPTHWISE),
    "depthwise, oblong": _Path((*_OBLONG, (1, 1)), stride=(1, 2), weights=_DEPTHWISE),
    "depthwise, dilated": _Path(dilation=(2, 3), weights=_DEPTHWISE),
    "depthwise, 1-D": _Path(_ALONG_A_ROW, weights=_DEPTHWISE, images=_ONE_ROW),
    "depth multiplier": _Path(weights=_DEPTH_MULTIPLIER),
}
# Runtimes select code by grouping, window size, stride and dilation, so each combination is a path.
_RARE_PATHS = {
    f"{weights} {kernels} {stride} {dilation}": _Path(kernels, stride, dilation, weights, images)
    for weights in (_DENSE, _GROUPED, _DEPTHWISE, _DEPTH_MULTIPLIER)
    for kernels, images in (
        (((3, 3),), _IMAGES),
        (_5X5, _IMAGES),
        (((7, 7),), _IMAGES[3:]),  # the three largest images
        (_ALONG_A_ROW, _ONE_ROW),
    )
    # An image of one row can be strided only along that row.
    for stride in ((1, 1), ((1, 2) if images == _ONE_ROW else (2, 2)))
    for dilation in ((1, 1), (2, 2))
}
_PADDINGS: dict[str, tuple[Shape | None, ...]] = {  # (top, bottom, left, right); None is SAME
    "same": (None,),
    "none": ((0, 0, 0, 0),),
    "width": ((0, 0, 1, 2), (0, 0, 1, 1), (0, 0, 2, 0)),
    "height": ((1, 2, 0, 0), (1, 1, 0, 0), (2, 0, 0, 0)),
    "uneven": ((2, 0, 0, 1), (0, 1, 3, 0), (4, 3, 3, 4), (1, 1, 1, 1)),
}
_RESCALE_SHAPES = {
    "ragged": ((5, 11, 37), (33, 17), (9, 129)),
    "aligned": ((2, 3, 16, 64), (32, 16)),
    "in fours": ((19, 20), (67, 4)),
    "one row": ((1, 1031), (259,)),
    "one channel": ((1031, 1),),
    "three channels": ((7, 67, 3),),
    "wide": ((2, 70001), (7, 4099)),
    "tall": ((70001, 3),),
    "large": ((16411, 67),),
    "equal sides": ((2, 16, 16, 16), (1, 12, 12, 12)),
}


def _convolution(levels: Levels, rng: Random) -> StagedCase | None:
    path = _PATHS.get(levels["path"]) or _RARE_PATHS[levels["path"]]
    if not path.may_pad and levels["padding"] != "same":
        return None  # a path that never pads takes only "same", which adds no padding to it
    channel_counts = _CHANNELS_BY_SIZE[path.size]
    channels = rng.choice(path.channels or channel_counts[levels["channels"]])
    outputs, groups = rng.choice(channel_counts[levels["outputs"]]), 1
    if path.weights == _GROUPED:
        groups = rng.choice((2, 3))
        channels, outputs = channels * groups, outputs * groups
    elif path.weights != _DENSE:  # depthwise, with or without a depth multiplier
        groups = channels
        outputs = channels * (rng.choice((2, 3, 8)) if path.weights == _DEPTH_MULTIPLIER else 1)
    padding = rng.choice(_PADDINGS[levels["padding"]])
    batch = 1 if levels["batch"] == products.FLAT else rng.choice((2, 3, 5))  # FLAT is one image
    height, width = rng.choice(path.images)
    kernel = rng.choice(path.kernels)
    window: dict[str, Any] = {"stride": path.stride, "dilation": path.dilation, "groups": groups}
    if padding is not None:  # None is SAME, which pads until the window fits
        window["padding"] = top, bottom, left, right = padding
        window_height = (kernel[0] - 1) * path.dilation[0] + 1
        window_width = (kernel[1] - 1) * path.dilation[1] + 1
        if window_height > top + height + bottom or window_width > left + width + right:
            return None
    return convolution((batch, height, width, channels), outputs, kernel, **window)


def _fully_connected(levels: Levels, rng: Random) -> StagedCase | None:
    """Skewed sizes take long or have few outputs, so they skip DATA levels that set the scales."""
    if levels["size"] in products.SKEWED and (levels[DATA].multiplier or levels[DATA].scales):
        return None
    sizes = products.matrix_sizes(levels, rng)
    return None if sizes is None else fully_connected(*sizes)


_CONVOLUTION_AXES = {
    "path": tuple(_PATHS),
    "padding": tuple(_PADDINGS),
    "channels": ALIGNMENTS,  # the count of input channels
    "outputs": ALIGNMENTS,  # the count of output channels
    "batch": (products.FLAT, products.BATCHED),
}
_USUAL_LAYER = {"padding": ("same",), "bias": (True,), DATA: (ORDINARY,), **options.USUAL_SCHEME}
_CONVOLUTION_DEMANDS: list[Demand] = [
    # The three most common paths also get the rare multipliers.
    {"path": ("1x1", "3x3", "depthwise 3x3"), DATA: RARE_DATA},
    # Each rare path gets one case, with the usual options.
    {"path": tuple(_RARE_PATHS), **_USUAL_LAYER},
    # Kernels often have separate code for padding where the zero point of x is 0.
    {
        "path": ("3x3", "1-D", "depthwise 3x3"),
        "padding": tuple(_PADDINGS),
        "x zero point": (options.USUAL, options.ZERO),
        DATA: (ORDINARY,),
    },
]
_FULLY_CONNECTED = Space(
    {**products.MATRIX_AXES, **PRODUCT_AXES},
    path=("rows", "size"),  # the axes by which a runtime selects its kernel
    size_axes=tuple(products.MATRIX_AXES),
    sizes=_fully_connected,  # makes a case with sizes for the levels of `size_axes`
    options=options.product_options,
    fixed_by=options.fixed_by,  # gives the options that a user's weights decide
    hidden=options.hidden,  # gives the axes that do not affect a case's outputs
    usual=options.USUAL_SCHEME,  # int8, symmetric weights and double rounding
    rare_data=RARE_DATA,
    # Some runtimes take only aligned sizes and the usual options, so those get all common data.
    further_demands=[
        {"K": (ALIGNED,), "N": (ALIGNED,), DATA: options.COMMON_DATA, **options.USUAL_SCHEME}
    ],
)
SPACES = {
    FULLY_CONNECTED: _FULLY_CONNECTED,
    CONVOLUTION: replace(
        _FULLY_CONNECTED,  # a convolution has the same options, and differs only in its sizes
        axes={**_CONVOLUTION_AXES, **PRODUCT_AXES},
        path=("path",),  # one axis, whose levels are the keys of _PATHS
        size_axes=tuple(_CONVOLUTION_AXES),
        sizes=_convolution,
        further_demands=_CONVOLUTION_DEMANDS,
    ),
    RESCALE: Space(
        {"shape": tuple(_RESCALE_SHAPES), **RESCALE_AXES},
        path=("shape",),
        size_axes=("shape",),
        sizes=lambda levels, rng: rescale(rng.choice(_RESCALE_SHAPES[levels["shape"]])),
        options=options.rescale_options,
        hidden=options.hidden,
        usual={"stage": options.USUAL_SCHEME["stage"]},  # the one stage that many runtimes have
        rare_data=RARE_DATA,
        further_demands=[  # every stage, layout of scales and DATA level meet on a ragged shape
            {name: RESCALE_AXES[name] for name in ("stage", "scales", DATA)}
            | {"shape": ("ragged",)}
        ],
    ),
}
