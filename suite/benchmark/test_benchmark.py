import pytest

from suite.harness.trials import Trial
from suite.plugin import listing
from suite.plugin.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")  # deprecated


@pytest.mark.trials(source=listing.copies)
def test_benchmark_of_copy(worker: Worker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.arithmetics)
def test_benchmark_of_arithmetic(worker: Worker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.timings)
def test_benchmark_of_layer(worker: Worker, trial: Trial) -> None:
    worker.run(trial)
