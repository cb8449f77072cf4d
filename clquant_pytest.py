"""Loads clquant's plugin for `pytest --pyargs suite.validation`, which has no configuration file.

pytest imports this in every project of the environment. It lies outside `suite`, and does not
import it unasked, because another project may have a package of that name.
"""

import importlib.util
from pathlib import Path

import pytest

_STAGE_PACKAGES = ("suite.validation", "suite.benchmark")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    # pytest rewrites the assertions of every package that is installed with a plugin, by name.
    rewriter = getattr(early_config.pluginmanager, "rewrite_hook", None)
    getattr(rewriter, "_must_rewrite", set()).discard("suite")

    names_a_stage = "--pyargs" in args and any(word.startswith(_STAGE_PACKAGES) for word in args)
    if names_a_stage and _is_suite_ours():
        early_config.pluginmanager.import_plugin("suite.plugin")
        from suite.plugin.options import with_flag_before_each_file

        args[:] = with_flag_before_each_file(args)


def _is_suite_ours() -> bool:
    spec = importlib.util.find_spec("suite")
    ours = Path(__file__).resolve().parent / "suite" / "__init__.py"
    return bool(spec and spec.origin and Path(spec.origin).resolve() == ours)
