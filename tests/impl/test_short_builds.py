"""A build without the list of built-ins must work, or it would silently cost two builds."""

from dataclasses import replace

import pyopencl as cl
import pytest
from helpers import quick_cases

from suite.adapters.tuned import Tuned
from suite.devices.platforms import built
from suite.harness.sample import sample_of
from suite.impl.launch import Launch
from suite.reference.layer import LAYERS

OLDER_CPU = "#undef __F16C__\n#undef __FMA__\n"


@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer_declares_the_built_ins_that_it_calls(context, layer):
    if not context.tuning.short_builds:
        pytest.skip("only PoCL on a CPU takes short builds")
    cases = quick_cases(layer)
    for options, undefined in [((), ""), (("soft-divide",), OLDER_CPU)]:
        tuned = Tuned(context, options)
        for case in {case.dtype: case for case in cases[::-1]}.values():
            for launch in tuned.prepare(sample_of(case, 0).problem()).launches:
                program = cl.Program(context.queue.context, undefined + launch.source)
                short = (*launch.options, *launch.shortcuts)
                assert launch.shortcuts
                assert launch.entry in built(program, context.device, short).kernel_names


def test_a_compiler_that_fails_with_the_shortcuts_gets_none(context):
    source = "#ifdef SHORT\n#error\n#endif\nkernel void f(global int *x) { *x = 1; }"
    launch = Launch(source, (), "f", (), (1,), None, ("-DSHORT",))
    assert context.kernel(launch).function_name == "f"
    assert not context.misfit(replace(launch, local_size=(1,)))
