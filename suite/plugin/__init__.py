"""The pytest plugin, loaded with `-p suite.plugin`. It acts only on the two stages' tests."""

from collections.abc import Generator

import msgspec
import pytest

from suite.devices.drivers import pin_pocl_threads
from suite.devices.survey import DriverLoadError
from suite.errors import InputError
from suite.plugin import upstream
from suite.plugin.controller import Controller
from suite.plugin.options import add_options, options_of, stages_of, with_flag_before_each_file
from suite.plugin.settings import Assignment, settings_of
from suite.processes.starting import start_fork_server
from suite.runs.record import BENCHMARK

DRIVER_DOES_NOT_LOAD = 125  # `git bisect run` skips such a commit


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    upstream.make_path_optional(parser, pluginmanager)


def pytest_load_initial_conftests(args: list[str]) -> None:
    args[:] = with_flag_before_each_file(args)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    option = config.option
    if stages_of(config) and not hasattr(config, "workerinput"):
        start_fork_server()
        if option.numprocesses is None and not option.usepdb:
            option.numprocesses = 1
        if option.maxworkerrestart is None:
            option.maxworkerrestart = str(10**9)  # no limit: the controller stops futile restarts
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    upstream.check_benchmark_options(config)
    if not (stages := stages_of(config)) or config.option.help:
        return
    config.addinivalue_line("markers", "trials(source): the function that lists the test's trials")
    config.addinivalue_line("filterwarnings", "ignore:torch.quantize_per_tensor")  # deprecated
    try:
        settings = settings_of(options_of(config), stages)
        if hasattr(config, "workerinput"):
            assignment = msgspec.json.decode(config.workerinput["clquant"], type=Assignment)
        else:
            controller = Controller(config, settings)
            config.pluginmanager.register(controller, "clquant-controller")
            assignment = controller.assignment
            if config.option.numprocesses and not config.option.collectonly:
                return  # xdist starts separate workers; otherwise this process is the worker too
    except DriverLoadError as error:
        pytest.exit(str(error), DRIVER_DOES_NOT_LOAD)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    except OSError as error:
        raise pytest.UsageError(f"{error.filename or 'cannot start'}: {error.strerror}") from None
    assignment.device.limit_to_driver()
    if BENCHMARK in stages:  # validation's workers would all compile on the first core
        pin_pocl_threads()
    from suite.plugin.worker import PytestWorker  # late, as only a worker may load OpenCL

    config.pluginmanager.register(PytestWorker(config, settings, assignment), "clquant-worker")
