"""Which driver serves a machine where the embedded PoCL does not."""

import msgspec
import pytest
from made_runs import made_run

from suite.devices import choice, drivers, survey
from suite.devices.choice import full_names, matching_index
from suite.plugin import expectations
from suite.plugin.options import Options
from suite.plugin.settings import settings_of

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
    def answer(library):
        info = msgspec.structs.replace(INFO, name=library)
        return survey.Survey([survey.Device(info, library=library)], {})

    monkeypatch.setattr(survey, "_survey_in_child", answer)
    monkeypatch.setattr(drivers, "embedded_pocl", lambda: ["embedded"])
    monkeypatch.setattr(drivers, "embedded_pocl_is_faulty", lambda: is_faulty)
    monkeypatch.setattr(drivers, "conda_pocl", lambda: None)
    found = survey.survey(libraries)
    assert ([each.library for each in found.working], found.needs_other_pocl) == (
        working,
        needs_other,
    )


def test_the_advice_fits_the_system(monkeypatch):
    monkeypatch.setattr(choice, "conda_pocl", lambda: None)
    assert "-m suite.devices.conda" in choice.no_device_advice()
    monkeypatch.setattr(choice.sys, "platform", "darwin")
    assert "sees only Apple's own driver" in choice.no_device_advice()


def test_only_the_last_resort_has_a_known_failure(monkeypatch):
    def known_failures(library):
        device = survey.Device(INFO, library=library)
        return expectations.Expectations(settings_of(Options(), ()), device).known_failures

    monkeypatch.setattr(expectations, "intel_runtime_library", lambda: "ours.so")
    assert known_failures("ours.so")
    assert not known_failures("theirs.so")


def test_two_equal_cards_have_a_name_each():
    cards = [INFO, msgspec.structs.replace(INFO, ordinal=1)]
    assert [matching_index(name, cards) for name in full_names(cards)] == [0, 1]
