import pytest

from suite.harness.probes import run_probe
from suite.harness.refusal import check_refusal
from suite.harness.validation import validate
from suite.plugin.worker import Trial, Worker

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")  # deprecated


def test_validation_of_layer(worker: Worker, trial: Trial) -> None:
    implementation, seed = worker.implementation(trial.key.impl), worker.settings.seed
    worker.conclude(validate(trial.key, trial.subject, implementation, seed, worker.device))


def test_validation_of_refusal(worker: Worker, trial: Trial) -> None:
    worker.conclude(check_refusal(trial.key, trial.subject))


def test_validation_of_builtin(worker: Worker, trial: Trial) -> None:
    worker.conclude(run_probe(trial.key, trial.subject, worker.context))
