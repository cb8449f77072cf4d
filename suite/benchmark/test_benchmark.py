import pytest

from suite.harness.trials import Trial
from suite.plugin import listing
from suite.plugin.worker import PytestWorker


@pytest.mark.trials(source=listing.copies)
def test_benchmark_of_copy(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.arithmetics)
def test_benchmark_of_arithmetic(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.timings)
def test_benchmark_of_layer(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)
