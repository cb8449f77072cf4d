"""The pytest plugin, loaded with `-p suite.plugin`. It acts only on the two suites."""

from collections.abc import Generator

import msgspec
import pytest

from suite.devices.survey import DriverLoadError
from suite.errors import InputError
from suite.plugin import benchmark_json
from suite.plugin.options import add_options, stages_of
from suite.plugin.settings import Assignment, settings_of

__all__: list[str] = []

DRIVER_DOES_NOT_LOAD = 125  # `git bisect run` skips such a commit


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add_options(parser)
    benchmark_json.make_path_optional(parser, pluginmanager)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    option = config.option
    if stages_of(config) and not hasattr(config, "workerinput"):
        if option.numprocesses is None and not option.usepdb:
            option.numprocesses = 1
        if option.maxworkerrestart is None:
            # The controller stops restarts that lead nowhere.
            option.maxworkerrestart = str(10**9)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    benchmark_json.require_file_path(config)
    if not stages_of(config) or config.option.help:
        return
    # Imported here: the controller must not load OpenCL, and a worker starts faster without plots.
    if hasattr(config, "workerinput"):
        assignment = msgspec.json.decode(config.workerinput["clquant"], type=Assignment)
    else:
        from suite.plugin.controller import Controller

        try:
            controller = Controller(config, settings_of(config))
        except DriverLoadError as error:
            pytest.exit(str(error), DRIVER_DOES_NOT_LOAD)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        config.pluginmanager.register(controller, "clquant-controller")
        assignment = controller.assignment
        if config.option.numprocesses and not config.option.collectonly:
            return
    assignment.device.limit_to_driver()
    from suite.plugin.worker import Worker

    config.pluginmanager.register(Worker(config, assignment), "clquant-worker")
