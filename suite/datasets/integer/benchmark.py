"""What the benchmark times of the integer layers: mostly the layers of well-known models.

`_conv` takes the batch, the image's side, and the input's and output's channels. `elements` is the
sweep's largest size. The pattern REPEATED tiles one pool of values, which is quick to make.
"""

from collections.abc import Iterator
from dataclasses import replace

from suite.datasets import models
from suite.datasets.case import Case, grouped
from suite.datasets.integer.case_types import ConvolutionCase
from suite.datasets.integer.cases import convolution, depthwise, fully_connected, rescale, typed
from suite.datasets.integer.staged import StagedCase
from suite.datasets.values import REPEATED
from suite.reference.integer.operands import FLOAT, OUTPUT_STAGES
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.types import INT8

_GPU_BATCH = 32
_DEPTH = 4096
_RESCALED_CHANNELS = 256
# For each sequence of blocks: expansion, output channels, count of blocks, first stride.
_MOBILENET_BLOCKS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)
# For each section of ResNet-50: the bottleneck's channels, and its first stride.
_RESNET_SECTIONS = ((64, 1), (128, 2), (256, 2), (512, 2))


def sweep(elements: int) -> Iterator[Case]:
    yield replace(rescale((elements // _RESCALED_CHANNELS, _RESCALED_CHANNELS)), pattern=REPEATED)


def quick(elements: int, *, on_large_gpu: bool = False) -> Iterator[Case]:
    batch = _GPU_BATCH if on_large_gpu else 1
    yield from _timed(REGULAR_GROUP, fully_connected((1, _DEPTH), 2 * elements // _DEPTH))
    if on_large_gpu:
        yield from _timed(REGULAR_GROUP, fully_connected((512, _DEPTH), _DEPTH))
    yield from _timed(models.BERT, fully_connected((128, 768), 3072))
    yield from _timed(models.RESNET, _conv(batch, 56, 64, 64, 3), _conv(batch, 14, 1024, 256))
    yield from _timed(
        models.MOBILENET, _depthwise(batch, 56, 144, stride=1), _depthwise(batch, 112, 96, stride=2)
    )


def full(elements: int, *, on_large_gpu: bool = False) -> Iterator[Case]:
    batch, side = (_GPU_BATCH, _DEPTH) if on_large_gpu else (1, _DEPTH // 4)
    for layer in (fully_connected((512, _DEPTH), _DEPTH), fully_connected((4096, side), side)):
        product_alone = replace(typed(layer, stage=None), src_zero_point=0, bias=False)
        yield from _timed(REGULAR_GROUP, layer, product_alone)
    yield from _timed(REGULAR_GROUP, *(fully_connected((rows, _DEPTH), _DEPTH) for rows in (4, 32)))
    yield from _timed(AWKWARD_GROUP, *(fully_connected((rows, 4099), 4093) for rows in (1, 130)))
    bert = ((768, 768), (768, 3072), (3072, 768))
    yield from _timed(models.BERT, *(fully_connected((128, k), n) for k, n in bert))
    yield from _timed(models.RESNET, *_resnet(batch), fully_connected((batch, 2048), 1000))
    yield from _timed(models.MOBILENET, *_mobilenet(batch), fully_connected((batch, 1280), 1000))
    for case in sweep(elements):
        stages = (replace(rescale(case.shape, INT8, s), pattern=REPEATED) for s in OUTPUT_STAGES)
        yield from grouped(REGULAR_GROUP, stages)
    yield from _timed(AWKWARD_GROUP, rescale((elements // 67, 67)))


def _timed(group: str, *cases: StagedCase) -> list[Case]:
    """Timed with the float output stage, which the fastest peers have, for equal work."""
    timed = (replace(case, output_stage=FLOAT if case.output_stage else None) for case in cases)
    return grouped(group, (replace(case, pattern=REPEATED) for case in timed))


def _conv(
    batch: int, side: int, channels: int, outputs: int, kernel: int = 1, stride: int = 1
) -> ConvolutionCase:
    shape = (batch, side, side, channels)
    return convolution(shape, outputs, (kernel, kernel), stride=(stride, stride))


def _depthwise(batch: int, side: int, channels: int, stride: int) -> ConvolutionCase:
    return depthwise((batch, side, side, channels), stride=(stride, stride))


def _resnet(batch: int) -> Iterator[ConvolutionCase]:
    """ResNet-50 v1.5. Of each section only two blocks are listed: the rest repeat the second."""
    yield _conv(batch, 224, 3, 64, kernel=7, stride=2)
    side, channels = 56, 64
    for width, first_stride in _RESNET_SECTIONS:
        yield _conv(batch, side, channels, 4 * width, stride=first_stride)  # the shortcut
        for stride in (first_stride, 1):
            yield _conv(batch, side, channels, width)
            yield _conv(batch, side, width, width, kernel=3, stride=stride)
            side, channels = side // stride, 4 * width
            yield _conv(batch, side, width, channels)


def _mobilenet(batch: int) -> Iterator[ConvolutionCase]:
    yield _conv(batch, 224, 3, 32, kernel=3, stride=2)
    side, channels = 112, 32
    for expansion, outputs, blocks, first_stride in _MOBILENET_BLOCKS:
        for stride in (first_stride, *[1] * (blocks - 1)):
            expanded = channels * expansion
            if expansion > 1:
                yield _conv(batch, side, channels, expanded)
            yield _depthwise(batch, side, expanded, stride)
            side, channels = side // stride, outputs
            yield _conv(batch, side, expanded, outputs)
    yield _conv(batch, side, channels, 1280)
