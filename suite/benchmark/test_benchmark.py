import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from suite.harness import timing
from suite.harness.peak import measure_copy
from suite.plugin.worker import Trial, Worker

pytestmark = [
    pytest.mark.benchmark(timer=timing.STOPWATCH.read),
    pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor"),
]


@pytest.fixture
def sampler(benchmark: BenchmarkFixture) -> timing.Sampler:
    # Plain `benchmark(run)` would calibrate for ever a clock that only the runs advance.
    return lambda run, rounds: benchmark.pedantic(run, rounds=rounds)


def test_benchmark_of_copy(worker: Worker, trial: Trial, sampler: timing.Sampler) -> None:
    method, count = trial.subject
    worker.conclude(measure_copy(trial.key, worker.context, method, count, worker.rounds, sampler))


def test_benchmark_of_layer(worker: Worker, trial: Trial, sampler: timing.Sampler) -> None:
    implementation, seed = worker.implementation(trial.key.impl), worker.settings.seed
    worker.conclude(worker.rounds.of_case(trial.key, trial.subject, seed, implementation, sampler))
