"""Imports a user's Python file, and notes what it depends on."""

import importlib.metadata
import modulefinder
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

from suite.adapters.offer import Started
from suite.adapters.python_file import PythonFile
from suite.adapters.spec import SUITE_FOLDER, Spec
from suite.adapters.trace.layer import own_trace
from suite.devices.survey import Device
from suite.digests import file_digest
from suite.libraries import library_digests, loaded_file, loaded_libraries, with_dependencies


class _ModuleFinder(modulefinder.ModuleFinder):
    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        try:
            return super().find_module(name, path, parent)
        except AttributeError:  # it stumbles over a package without __init__.py
            raise ImportError(name) from None


def start_python_file(spec: Spec, device: Device) -> Started:
    """Must run in a child process, as neither the import nor the audit hook can be undone."""
    path = spec.path
    assert path is not None
    own_trace()
    opened_files, dlopen_names = set[Path](), set[str]()
    earlier_modules, earlier_libraries = set(sys.modules), loaded_libraries()

    def note_file(event: str, arguments: tuple[Any, ...]) -> None:
        # The arguments of an "open" event are the path, the mode and the flags.
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_read or event == "ctypes.dlopen") and isinstance(arguments[0], str | Path):
            opened_files.add(Path(arguments[0]).absolute())
            if event == "ctypes.dlopen":
                dlopen_names.add(str(arguments[0]))

    sys.addaudithook(note_file)
    layers = PythonFile(path).layers
    imported = {name: sys.modules[name] for name in sys.modules.keys() - earlier_modules}
    # The sets are copied now, since the steps below open files too, which the hook would add.
    all_files, names_to_find = set(opened_files), set(dlopen_names)
    # `loaded_file` turns a name such as libm.so.6 into the path that was loaded for it.
    all_files |= {file for name in names_to_find if (file := loaded_file(name))}

    # The finder reads the source, so it also sees imports in functions that have not run yet.
    users_folders = [folder for folder in sys.path if _is_users_own(Path(folder))]
    finder = _ModuleFinder(users_folders, excludes=["suite"])
    finder.run_script(str(path))
    modules = [*imported.values(), *finder.modules.values()]
    all_files |= {Path(name) for module in modules if (name := getattr(module, "__file__", None))}
    users_files = {file.resolve() for file in all_files if _is_users_own(file) and file.is_file()}
    users_files.discard(path)  # the caller digests the imported file itself

    # The hook misses libraries that cffi or C code opens, so any in the file's folder count too.
    new_libs = loaded_libraries() - earlier_libraries
    users_libs = {file for file in new_libs if file in users_files or file.parent == path.parent}
    libraries = with_dependencies(users_libs)
    # The libraries are left out here, because `Started` lists their digests separately.
    digests = [file_digest(file) for file in users_files - libraries if file.suffix != ".pyc"]
    # The finder lists installed modules as "bad", since they are outside the user's folders.
    versions = _package_versions([*imported, *finder.badmodules])
    return Started(layers, sorted(digests + versions), libraries=library_digests(libraries))


def _package_versions(module_names: list[str]) -> list[str]:
    owners = importlib.metadata.packages_distributions()
    packages = {owner for name in module_names for owner in owners.get(name, ())}
    return [f"{package} {importlib.metadata.version(package)}" for package in packages]


def _is_users_own(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return False
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    excluded = [*installed, str(SUITE_FOLDER), "/proc", "/sys", "/dev", "/etc"]
    return not any(path.resolve().is_relative_to(Path(folder).resolve()) for folder in excluded)
