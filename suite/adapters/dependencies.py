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
from suite.digests import file_digest
from suite.libraries import library_digests, loaded_file, loaded_libraries, with_dependencies


class _ModuleFinder(modulefinder.ModuleFinder):
    def find_module(self, name: str, path: Any, parent: Any = None) -> Any:
        try:
            return super().find_module(name, path, parent)
        except AttributeError:  # it stumbles over a package without __init__.py
            raise ImportError(name) from None


def start_python_file(spec: Spec) -> Started:
    """Call it in a child process: neither the import nor the audit hook can be undone."""
    path = spec.path
    assert path is not None
    files, opened_libraries = set[Path](), set[str]()
    earlier_modules, earlier_libraries = set(sys.modules), loaded_libraries()

    def note_file(event: str, arguments: tuple[Any, ...]) -> None:
        # The arguments of an "open" event are the path, the mode and the flags.
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_read or event == "ctypes.dlopen") and isinstance(arguments[0], str | Path):
            files.add(Path(arguments[0]).absolute())
            if not is_read:
                opened_libraries.add(str(arguments[0]))

    sys.addaudithook(note_file)
    layers = PythonFile(path).layers
    imported = {name: sys.modules[name] for name in sys.modules.keys() - earlier_modules}
    # This finds the helpers that a function imports only when it is called.
    finder = _ModuleFinder(
        [folder for folder in sys.path if _is_users_own(Path(folder))], excludes=["suite"]
    )
    # Copied, because the hook goes on adding to both.
    found = set(files) | set(filter(None, map(loaded_file, list(opened_libraries))))
    finder.run_script(str(path))
    modules = [*imported.values(), *finder.modules.values()]
    found |= {Path(name) for module in modules if (name := getattr(module, "__file__", None))}
    own = {file.resolve() for file in found if _is_users_own(file) and file.is_file()} - {path}

    loaded = loaded_libraries()
    # The hook misses libraries that cffi or C code opens. So all beside the file count as its own.
    roots = {library for library in loaded if library in own or library.parent == path.parent}
    libraries = with_dependencies(roots - earlier_libraries)
    digests = [file_digest(file) for file in own - libraries if file.suffix != ".pyc"]

    owners = importlib.metadata.packages_distributions()
    packages = {owner for name in (*imported, *finder.badmodules) for owner in owners.get(name, ())}
    versions = [f"{package} {importlib.metadata.version(package)}" for package in packages]
    return Started(layers, sorted(digests + versions), library_digests(libraries))


def _is_users_own(path: Path) -> bool:
    if not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return False
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    others = [*installed, str(SUITE_FOLDER), "/proc", "/sys", "/dev", "/etc"]
    return not any(path.resolve().is_relative_to(Path(other).resolve()) for other in others)
