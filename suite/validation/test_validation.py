import pytest

from suite.harness.trials import Trial
from suite.plugin import listing
from suite.plugin.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")  # deprecated


@pytest.mark.trials(source=listing.validations)
def test_validation_of_layer(worker: Worker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.refusals)
def test_validation_of_refusal(worker: Worker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.probes)
def test_validation_of_builtin(worker: Worker, trial: Trial) -> None:
    worker.run(trial)
