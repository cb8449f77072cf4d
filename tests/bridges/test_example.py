"""The example bridge, right and with planted faults, here and through a sanitized agent."""

import msgspec
import pytest
from helpers import (
    TIES,
    clquant,
    command,
    csv_rows,
    needs_opencl_headers,
    offer,
    quick_cases,
    record_of,
    records,
    stored_run,
    timed,
)

from suite.adapters.loading import load_implementation
from suite.adapters.spec import parse_specs
from suite.backend.remote import RemoteContext
from suite.datasets.families import case_of
from suite.errors import InputError
from suite.harness.sample import sample_of
from suite.harness.timing import measure

pytestmark = needs_opencl_headers
DEQUANTIZE = "dequantize-int8-float32-2x37x13x27-s0.25-z3-random"
LARGE = "quantize-float32-int8-1048576-s0.25-z3-random"
OPEN, RUN = "  host = given;", "clquant_status clquant_run(void) {"
FINISH = "  return checked(error ? error : clFinish(queue)"
INCLUDES = "#include <CL/cl.h>", "#include <CL/cl.h>\n#include <stdlib.h>\n#include <unistd.h>"


def before(place, code):
    return place, f"{code}\n{place}"


def on_quantize(code):
    """Edits that run `code` at the start of each run of `quantize`."""
    return INCLUDES, (RUN, f"{RUN} if (kernel == quantize) {{ {code} }}")


def test_it_gives_the_same_records_here_and_through_an_agent(bridge, context, remote):
    cases = [case_of(name) for name in (TIES, DEQUANTIZE, "quantize-float16-int8-64-s0.25-random")]
    here = list(records(context, f"bridge:lib={bridge('example', sanitized=False)}", cases))
    assert list(records(remote, f"bridge:lib={bridge('example')}", cases)) == here
    assert [(record.verdict, record.kernels, record.detail) for record in here] == [
        ("exact", ("quantize",), ""),
        ("exact", ("dequantize",), ""),
        ("unsupported", (), "the example takes no float16"),
    ]
    assert [record.made_kernels for record in here] == [("quantize", "dequantize"), (), ()]


@pytest.mark.slow
def test_it_passes_the_quick_tier(bridge, remote):
    cases = quick_cases("quantize", "*-float32-int8-*") + quick_cases(
        "dequantize", "*-int8-float32-*"
    )
    found = [
        record for record in records(remote, f"bridge:lib={bridge('example')}", cases) if record.ran
    ]
    assert len(found) > 60
    assert [record.case for record in found if record.fails()] == []


@pytest.mark.parametrize(
    ("edits", "verdict", "words"),
    [
        ([("rint(quotient)", "round(quotient)")], "fail", "ties away from zero"),
        ([("+ zero_point);", "+ zero_point); ((global float *)x)[0] = 9;")], "fail", "changed its input"),
        ([("&element_count, NULL", "&element_count, (size_t[]){1 << 30}"), (FINISH, "  return checked(0")], "fail", "A launch failed with status -5"),
        ([("+ zero_point);", "+ zero_point); q[1L << 46] = 0;")], "crash", "the process died"),
    ],
)  # fmt: skip
def test_a_failure_names_its_kernel(bridge, remote, edits, verdict, words):
    record = record_of(remote, f"bridge:lib={bridge('example', edits=edits)}", TIES)
    assert (record.verdict, record.failed_in) == (verdict, ("quantize",))
    assert words in record.detail


@pytest.mark.parametrize(
    ("code", "verdict", "words"),
    [
        ("exit(7);", "crash", "it exited with status 7"),
        ('host->log("out of cheese"); abort();', "crash", "Aborted\nout of cheese"),
        ('host->log("out of cheese"); return CLQUANT_FAILED;', "fail", "out of cheese"),
        ("return (clquant_status)99;", "fail", "gives no reason"),
        ("return CLQUANT_OK;", "fail", "never written"),
        ('puts("\\377\\376\\375 noise"); fflush(stdout); getchar();', "exact", ""),
    ],
)
def test_a_bridge_that_misbehaves_gets_one_verdict_and_goes_on(
    bridge, remote, code, verdict, words
):
    library = bridge("example", edits=on_quantize(code))
    first, second = records(remote, f"bridge:lib={library}", map(case_of, [TIES, DEQUANTIZE]))
    assert (first.verdict, words in first.detail, second.verdict) == (verdict, True, "exact"), (
        first.detail
    )


def test_a_failed_build_is_named_by_its_error_and_not_by_a_warning(bridge, remote):
    build = """const char *text = "#warning harmless\\nkernel void k() { undeclared = 1; }";
      if (clBuildProgram(clCreateProgramWithSource(context, 1, &text, NULL, NULL), 0, NULL, "", NULL, NULL))
        return CLQUANT_FAILED;"""
    library = bridge("example", edits=on_quantize(build))
    first, second = records(remote, f"bridge:lib={library}", map(case_of, [TIES, DEQUANTIZE]))
    assert (first.causes, second.verdict) == (("build error",), "exact")
    assert ("undeclared" in first.headline, first.detail.count("A build failed")) == (True, 1)


def test_a_stray_write_that_the_bridge_reports_fails(bridge, remote):
    report = 'if (tensor->role == CLQUANT_OUTPUT) return refuse(CLQUANT_STRAY_WRITE, "3 bytes", "after it");'
    library = bridge("example", edits=[before('  return checked(error, "reading")', report)])
    record = record_of(remote, f"bridge:lib={library}", TIES)
    assert (record.verdict, record.headline) == (
        "fail",
        "q: wrote outside its output: 3 bytes after it",
    )


@pytest.mark.parametrize(
    ("how", "words"),
    [
        (
            {"edits": [("clquant_release(void) {", "release(void) {")]},
            "lacks the function clquant_release",
        ),
        ({"edits": [("BRIDGE_VERSION 1", "BRIDGE_VERSION 2")]}, "version 2 of clquant_bridge.h"),
        ({"leave_out": "clquant_opencl.c"}, "lacks clquant_opencl.c"),
        (
            {"edits": [(OPEN, f'{OPEN} host->declare("arithmetic", "int3");')]},
            "'int3' is no arithmetic",
        ),
    ],
)
def test_a_library_that_is_no_bridge_is_refused(bridge, how, words):
    with pytest.raises(InputError, match=words):
        offer(f"bridge:lib={bridge('example', '-lOpenCL', sanitized=False, **how)}")


def test_a_library_that_does_not_load_is_refused(bridge, tmp_path):
    library = bridge("example", sanitized=False)
    with pytest.raises(InputError, match="has no option fast"):
        offer(f"bridge:fast=1, lib={library}")
    for_another_machine = bytearray(library.read_bytes())
    for_another_machine[18] ^= 0x80  # the ELF header's e_machine
    for content, words in ((for_another_machine, "another machine"), (b"text" * 99, "invalid ELF")):
        library.write_bytes(content)
        with pytest.raises(InputError, match=words):
            offer(f"bridge:lib={library}")
    with pytest.raises(InputError, match=r"none\.so: .*No such file"):
        offer(f"bridge:lib={tmp_path}/none.so")


def test_the_digest_follows_the_library_and_not_its_place(bridge, tmp_path, agent, device):
    library = bridge("example", sanitized=False)
    first = offer(f"bridge:lib={library}")
    assert (first.layers, list(first.libraries)) == (("quantize", "dequantize"), ["example.so"])
    assert offer(f"bridge:lib={library.rename(tmp_path / 'example.so')}") == first
    behind_agent = msgspec.structs.replace(device, agent=agent)
    assert offer(f"bridge:lib={tmp_path / 'example.so'}", behind_agent) == first
    changed = bridge("example", edits=[("rint(", "round(")], sanitized=False)
    assert offer(f"bridge:lib={changed}").digest != first.digest


def test_a_bridge_that_exits_as_it_opens_cannot_start(bridge):
    library = bridge(
        "example", edits=[INCLUDES, before(OPEN, 'puts("no licence"); exit(3);')], sanitized=False
    )
    refusal = offer(f"bridge:lib={library}").refusal
    assert (refusal.verdict, "status 3\nno licence" in refusal.detail) == ("crash", True)


def test_the_time_is_the_devices_and_leaves_out_the_hosts(bridge, context, remote):
    for backend in (context, remote):
        library = bridge(
            "example", edits=on_quantize("usleep(200000);"), sanitized=backend is remote
        )
        for record in timed(backend, f"bridge:lib={library}", LARGE, rounds=2):
            timing = record.timing
            assert (timing.clock, timing.wall_s - timing.median_s >= 0.2) == ("device", True)
            assert record.kernels == ("quantize",)


def test_on_a_gpu_a_run_gets_a_head_start_that_is_no_kernel_of_its_own(bridge, agent, device):
    gpu = RemoteContext(agent, msgspec.structs.replace(device.info, kind="gpu"))
    implementation = load_implementation(parse_specs([f"bridge:lib={bridge('example')}"])[0], gpu)
    sample = sample_of(case_of(TIES), 0)
    prepared = implementation.prepare(sample.problem(for_timing=True))
    prepared.load(sample.call.inputs, sample.poison())
    timing = measure(prepared, 1, evicted_bytes=1 << 20)
    assert prepared.keep_busy()
    assert [(kernel.entry, kernel.global_size) for kernel in timing.kernels] == [
        ("quantize", (2 * 37 * 13 * 27,))
    ]
    assert implementation.take_kernel_use().made == ("quantize", "dequantize")


@pytest.mark.slow
def test_a_run_goes_on_after_a_hang_and_says_what_it_covered(bridge, tmp_path):
    library = bridge(
        "example", edits=on_quantize('for (;;) host->log("waiting");'), sanitized=False
    )
    options = (
        "suite",
        "run",
        f"--impl=mine=bridge:lib={library}",
        "--only=validation",
        f"--out={tmp_path / 'out'}",
    )
    options += "--case-timeout=8", f"--case={TIES}"
    assert command(*options).returncode == 1
    done = command(*options, f"--case={DEQUANTIZE}", "--resume")
    run = stored_run(tmp_path / "out")
    rows = [(row["verdict"], row["kernels"]) for row in csv_rows(run.folder / "validation.csv")]
    assert rows == [("timeout", ""), ("exact", "dequantize")], done.stdout
    assert {row["kernel"]: row["cases"] for row in csv_rows(run.folder / "kernels.csv")} == {
        "dequantize": "1",
        "quantize": "0",
    }
    assert "Never launched: quantize." in done.stdout


@pytest.mark.slow
def test_it_sees_only_the_device_that_the_run_names(bridge, tmp_path):
    say_name = 'char name[999]; clGetDeviceInfo(device, CL_DEVICE_NAME, 999, name, NULL); printf("[%s]\\n", name); fflush(stdout);'
    library = bridge(
        "example", edits=[before("  if (!error) context =", say_name)], sanitized=False
    )
    options = (
        f"--impl=bridge:lib={library}",
        "--device=pthread",
        f"--case={TIES}",
        "--only=validation",
    )
    done = command(
        "suite", "run", *options, f"--out={tmp_path / 'out'}", POCL_DEVICES="basic pthread"
    )
    if "no device matches" in done.stdout:
        pytest.skip("this driver has no device named pthread")
    assert (done.returncode, "[pthread" in done.stdout, "[basic" in done.stdout) == (
        0,
        True,
        False,
    ), done.stdout


def test_the_command_writes_each_bridge_once(tmp_path):
    for name, own in (("example", "example.c"), ("GGML", "formats.h"), ("acl", "bridge.cpp")):
        assert clquant("bridge", name, "--out", tmp_path / name).exit_code == 0
        assert {own, "clquant_bridge.h", "clquant_opencl.c"} <= {
            file.name for file in (tmp_path / name).iterdir()
        }
    assert clquant("bridge", "example", "--out", tmp_path / "acl").exit_code == 2
    assert "example, ggml, acl" in clquant("bridge", "mnn", "--out", tmp_path / "new").output


@pytest.mark.parametrize(
    ("text", "label", "options"),
    [
        ("Bridge: lib = My libs, new/a b.so", "bridge:a_b", ("lib=My libs, new/a b.so",)),
        ("bridge:Backend=OpenCL,lib=/g.so,cache=/home/me", "bridge:g,OpenCL,cache", ("lib=/g.so", "backend=OpenCL", "cache=/home/me")),
        ("new=bridge:lib=x.py", "new", ("lib=x.py",)),
    ],
)  # fmt: skip
def test_options_as_people_type_them(text, label, options):
    (spec,) = parse_specs([text])
    assert (spec.label, spec.options) == (label, options)


@pytest.mark.parametrize(
    "text",
    ["bridge", "bridge:a.so", "bridge:lib=", "bridge:lib=a,lib=b", "bridge:lib=a,arithmetic=int3"],
)
def test_bad_options(text):
    with pytest.raises(InputError, match=r"lib=FILE|no arithmetic"):
        parse_specs([text])
