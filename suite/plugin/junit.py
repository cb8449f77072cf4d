"""One JUnit file for all the pytest runs of a `clquant run`, each of which would overwrite it."""

import argparse
import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree


@contextlib.contextmanager
def merged_junit(pytest_options: list[str]) -> Iterator[Callable[[str], list[str]]]:
    """Yields a function from a pytest run's name to the options that it needs besides."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--junitxml", "--junit-xml", type=Path)
    target: Path | None = parser.parse_known_args(pytest_options)[0].junitxml
    parts: list[Path] = []

    def options_for(name: str) -> list[str]:
        parts.append(Path(folder, f"{len(parts)}.xml"))
        return [f"--junitxml={parts[-1]}", "-o", f"junit_suite_name={name}"] if target else []

    with tempfile.TemporaryDirectory() as folder:
        try:
            yield options_for
        finally:
            merged = ElementTree.Element("testsuites")
            for part in filter(Path.exists, parts):
                merged.extend(list(ElementTree.parse(part).getroot()))
            if target and len(merged):
                target.parent.mkdir(parents=True, exist_ok=True)
                ElementTree.ElementTree(merged).write(target, "utf-8", xml_declaration=True)
