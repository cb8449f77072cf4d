"""The search and the finals, on planted costs: nothing here is timed."""

import math
import random

import pytest

from suite.impl.tuning.entries import WorkClass
from suite.runs.record import Key, Timing, Verdict, record_for
from suite.tuner.bench import Task
from suite.tuner.contest import Contest
from suite.tuner.search import Grid, is_clear_gain

VALUES = {"group": (64, 32, 128, 256), "vectors": (4, 1, 2, 8), "idle": (0, 1)}
GRIDS = [
    Grid({"shape": (shape,), **VALUES}, {"shape": shape, "group": 64, "vectors": 4, "idle": 0})
    for shape in ("gpu", "lanes")
]
DEFAULT = GRIDS[0].default


class PlantedWorker:
    """`idle` changes no launch."""

    def __init__(self, cost, noise=0.0, verdict=lambda stage, point: "exact", seed=0):
        self.cost, self.noise, self.verdict = cost, noise, verdict
        self.random, self.timed = random.Random(seed), []

    def load(self, cases):
        pass

    def plan_digest(self, case, point):
        return f"{point['shape']} {point['group']} {point['vectors']}"

    def awkward_cases(self, task):
        return ["quantize-awkward"]

    def time(self, case, point):
        self.timed.append(point)
        seconds = self.cost(case, point) * math.exp(self.random.gauss(0, self.noise))
        timing = Timing(clock="wall", samples_s=(seconds,), wall_s=1, bytes=1, footprint_bytes=1)
        verdict = Verdict(self.verdict("benchmark", point))
        return record_for(Key("benchmark", case, "tuned"), verdict, timing=timing)

    def validate(self, case, point):
        verdict = Verdict(self.verdict("validation", point))
        return record_for(Key("validation", case, "tuned"), verdict)


def bowl(group, vectors, lanes=3.0):
    def cost(case, point):
        away = abs(math.log2(point["group"] / group)) + abs(math.log2(point["vectors"] / vectors))
        return (1 + 0.2 * away) * (lanes if point["shape"] == "lanes" else 1)

    return cost


def searched(worker, start=DEFAULT, cases=("quantize-a",), seconds=1e9):
    faults = []
    task = Task(WorkClass("quantize", "small"), cases, GRIDS, start)
    contest = Contest(worker, task, lambda r, point: faults.append(point), lambda task: None)
    entry, is_kept = contest.run(seconds)
    return entry, is_kept, faults


def test_it_finds_the_best_and_times_nothing_that_changes_no_launch():
    worker = PlantedWorker(bowl(256, 1))
    entry, is_kept, _ = searched(worker)
    assert is_kept
    assert entry.settings == {"shape": "gpu", "group": 256, "vectors": 1}
    assert entry.speedup == 1.8
    assert not any(point["idle"] for point in worker.timed)


def test_a_shape_that_starts_behind_can_win():
    def cost(case, point):
        return bowl(256, 1, lanes=0.7)(case, point) if point["shape"] == "lanes" else 1

    assert searched(PlantedWorker(cost))[0].settings == {
        "shape": "lanes",
        "group": 256,
        "vectors": 1,
    }


def test_from_a_poor_start_it_comes_back_even_where_another_shape_leads_at_first():
    poor = DEFAULT | {"group": 256, "vectors": 1, "idle": 1}
    entry, is_kept, _ = searched(PlantedWorker(bowl(32, 4, lanes=1.3)), poor)
    assert (entry.settings, is_kept) == ({"shape": "gpu", "group": 32}, True)


def test_noise_is_seldom_taken_for_a_gain_and_does_not_hide_a_large_one():
    def kept(cost):
        return sum(searched(PlantedWorker(cost, 0.08, seed=seed))[1] for seed in range(100))

    assert kept(lambda case, point: 1) <= 6
    assert kept(bowl(256, 1)) >= 95


def test_a_lucky_first_timing_does_not_end_the_search():
    worker = PlantedWorker(lambda *given: bowl(256, 1)(*given) * (2 if worker.timed[1:] else 1))
    assert searched(worker)[0].settings == {"shape": "gpu", "group": 256, "vectors": 1}


def test_no_case_pays_for_the_gain_of_another():
    def cost(case, point):
        return {"quantize-a": 0.5, "quantize-b": 1.3}[case] if point["group"] == 128 else 1

    assert not searched(PlantedWorker(cost), cases=("quantize-a", "quantize-b"))[1]


@pytest.mark.parametrize("stage", ["benchmark", "validation"])
@pytest.mark.parametrize("verdict", ["fail", "crash", "permitted"])
def test_the_fastest_is_reported_and_not_kept_if_it_is_less_exact(stage, verdict):
    def verdict_of(at, point):
        return verdict if (at, point["group"]) == (stage, 256) else "exact"

    entry, is_kept, faults = searched(PlantedWorker(bowl(256, 4), verdict=verdict_of))
    assert (entry.settings, is_kept) == ({"shape": "gpu", "group": 128}, True)
    assert {point["group"] for point in faults} == {256}


def test_where_the_default_is_only_permitted_a_candidate_may_be_so_too():
    _, is_kept, faults = searched(PlantedWorker(bowl(256, 4), verdict=lambda *_: "permitted"))
    assert (is_kept, faults) == (True, [])


def test_without_time_only_the_default_runs():
    worker = PlantedWorker(bowl(256, 1))
    assert not searched(worker, seconds=-1)[1]
    assert worker.timed == [DEFAULT]


def test_a_second_call_goes_on_where_the_time_ran_out():
    task = Task(WorkClass("quantize", "small"), ["quantize-a"], GRIDS, DEFAULT)
    contest = Contest(PlantedWorker(bowl(256, 1)), task, print, lambda task: None)
    assert (contest.run(-1)[1], contest.is_cut_short) == (False, True)
    assert (contest.run(1e9)[1], contest.is_cut_short) == (True, False)


def test_a_steady_gain_must_still_be_worth_a_change():
    assert is_clear_gain([[1.05], [1.06], [1.04], [1.05], [1.05]])
    assert not is_clear_gain([[1.01]] * 5)
    assert not is_clear_gain([[1.6], [0.9], [1.3], [0.8], [1.2]])


def test_a_poor_setting_that_does_no_harm_yet_does_not_hide_the_best():
    def cost(case, point):
        if point["shape"] == "lanes":
            return 1.1
        if (point["group"], point["vectors"]) == (64, 4):
            return 1
        return 1.2 if point["group"] == 256 else 1.5

    poor = DEFAULT | {"group": 256, "vectors": 1}
    assert searched(PlantedWorker(cost), poor)[0].speedup == 1


def test_two_poor_settings_that_each_hide_the_others_cure_are_undone_together():
    def cost(case, point):
        costs = {("gpu", 64, 4): 1, ("gpu", 256, 1): 1.2}
        return costs.get((point["shape"], point["group"], point["vectors"]), 1.5)

    poor = DEFAULT | {"group": 256, "vectors": 1}
    assert searched(PlantedWorker(cost), poor)[0].speedup == 1


def test_a_setting_that_gains_nothing_goes_back_to_its_default():
    worker = PlantedWorker(lambda case, point: 1 if point["vectors"] == 1 else 2)
    entry, _, _ = searched(worker, DEFAULT | {"group": 256})
    assert entry.settings == {"shape": "gpu", "vectors": 1}
