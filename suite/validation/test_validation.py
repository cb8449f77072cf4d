import pytest

from suite.harness.trials import Trial
from suite.plugin import listing
from suite.plugin.worker import PytestWorker


@pytest.mark.trials(source=listing.validations)
def test_validation_of_layer(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.refusals)
def test_validation_of_refusal(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)


@pytest.mark.trials(source=listing.probes)
def test_validation_of_builtin(worker: PytestWorker, trial: Trial) -> None:
    worker.run(trial)
