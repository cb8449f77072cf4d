"""Which driver serves a machine where the embedded PoCL does not."""

import msgspec
import pytest
from made_runs import made_run

from suite.devices import advice, drivers, survey
from suite.devices.choice import full_names, matching_index
from suite.plugin import preparation

INFO = made_run(None, []).setup.device


@pytest.mark.parametrize(
    ("cpu", "is_faulty"),
    [("AuthenticAMD avx512f", True), ("AuthenticAMD avx2", False), ("GenuineIntel avx512f", False)],
)
def test_the_embedded_pocl_is_faulty_on_amd_with_avx512(tmp_path, cpu, is_faulty):
    (tmp_path / "cpuinfo").write_text(cpu)
    assert drivers.embedded_pocl_is_faulty(tmp_path / "cpuinfo") == is_faulty


@pytest.mark.parametrize(
    ("libraries", "is_faulty", "working", "needs_other"),
    [
        (["embedded"], False, ["embedded"], False),
        (["embedded"], True, ["embedded"], True),
        (["embedded", "intel"], True, ["intel"], True),
        (["gpu"], False, ["gpu"], True),
    ],
)
def test_a_faulty_pocl_gives_way(monkeypatch, libraries, is_faulty, working, needs_other):
    def answer(environment):
        info = msgspec.structs.replace(INFO, name=environment["OCL_ICD_VENDORS"])
        return survey.Answer([survey.Device(info)])

    monkeypatch.setattr(survey, "_ask", answer)
    monkeypatch.setattr(survey, "embedded_pocl", lambda: ["embedded"])
    monkeypatch.setattr(survey, "embedded_pocl_is_faulty", lambda: is_faulty)
    monkeypatch.setattr(survey, "conda_pocl", lambda: None)
    found = survey.survey(libraries)
    assert ([each.library for each in found.working], found.needs_other_pocl) == (
        working,
        needs_other,
    )


def test_the_advice_fits_the_system(monkeypatch):
    monkeypatch.setattr(advice, "conda_pocl", lambda: None)
    assert "-m suite.devices.conda" in advice.no_device_advice()
    monkeypatch.setattr(advice.sys, "platform", "darwin")
    assert "sees only Apple's own driver" in advice.no_device_advice()


def test_only_the_last_resort_has_a_known_failure(monkeypatch):
    monkeypatch.setattr(preparation, "intel_extra", lambda: "ours.so")
    assert preparation.known_failures(survey.Device(INFO, library="ours.so"))
    assert not preparation.known_failures(survey.Device(INFO, library="theirs.so"))


def test_two_equal_cards_have_a_name_each():
    cards = [INFO, msgspec.structs.replace(INFO, ordinal=1)]
    assert [matching_index(name, cards) for name in full_names(cards)] == [0, 1]
