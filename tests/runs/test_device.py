import pytest
from made_runs import made_run


def gpu(name, version="OpenCL 3.0"):
    return made_run("run", [], name=name, kind="gpu", opencl_version=version).setup.device


@pytest.mark.parametrize(
    ("name", "version", "full_name"),
    [
        ("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 505", "QUALCOMM Adreno(TM) 505"),
        ("QUALCOMM Adreno(TM)", "OpenCL 2.0 Adreno(TM) 642L", "QUALCOMM Adreno(TM) 642L"),
        ("QUALCOMM Adreno(TM)", "OpenCL 3.0 Qualcomm(R) Adreno(TM) X1-85 GPU", "QUALCOMM Adreno(TM) X1-85"),
        ("QUALCOMM Adreno(TM) 740", "OpenCL 3.0 Adreno(TM) 740", "QUALCOMM Adreno(TM) 740"),
        ("QUALCOMM Adreno(TM)", "OpenCL 2.0", "QUALCOMM Adreno(TM)"),
        ("Mali-G78 r1p1", "OpenCL 3.0 v1.r32p1", "Mali-G78 r1p1"),
    ],
)  # fmt: skip
def test_a_phones_gpu_is_named_with_its_model(name, version, full_name):
    device = gpu(name, version)
    assert (device.full_name, device.is_mobile_gpu) == (full_name, True)
    assert device.title.startswith(f"{full_name} (")


def test_two_adrenos_of_one_name_are_two_devices():
    first, second = (gpu("QUALCOMM Adreno(TM)", f"OpenCL 2.0 Adreno(TM) {n}") for n in (640, 650))
    assert first.identity != second.identity


def test_a_servers_gpu_is_not_mobile():
    assert not gpu("NVIDIA H200").is_mobile_gpu
