"""pytest loads this in every project of an environment that has clquant, so it does little."""

import pytest

_STAGE_PACKAGES = ("suite.validation", "suite.benchmark")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """`pytest --pyargs suite.validation` finds no configuration file that names our plugin."""
    if "--pyargs" in args and any(word.startswith(_STAGE_PACKAGES) for word in args):
        early_config.pluginmanager.import_plugin("suite.plugin")
        from suite.plugin.options import with_globs_flagged

        args[:] = with_globs_flagged(args)
