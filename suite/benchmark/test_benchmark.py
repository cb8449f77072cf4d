import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from suite.harness import timing
from suite.harness.trials import Trial
from suite.plugin import listing
from suite.plugin.worker import Worker

pytestmark = [
    pytest.mark.benchmark(timer=timing.STOPWATCH.read),
    pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor"),
]


@pytest.fixture
def sampler(benchmark: BenchmarkFixture) -> timing.Sampler:
    # Plain `benchmark(run)` would calibrate for ever a clock that only the runs advance.
    return lambda run, rounds: benchmark.pedantic(run, rounds=rounds)


@pytest.mark.trials(source=listing.copies)
def test_benchmark_of_copy(worker: Worker, trial: Trial, sampler: timing.Sampler) -> None:
    worker.run(trial, sampler)


@pytest.mark.trials(source=listing.arithmetics)
def test_benchmark_of_arithmetic(worker: Worker, trial: Trial, sampler: timing.Sampler) -> None:
    worker.run(trial, sampler)


@pytest.mark.trials(source=listing.timings)
def test_benchmark_of_layer(worker: Worker, trial: Trial, sampler: timing.Sampler) -> None:
    worker.run(trial, sampler)
