"""Fails if the version was not raised for a new release."""

import re
import subprocess
import sys
from pathlib import Path


def problem(root: Path) -> str:
    """Empty if the version heads the changelog, and no release with other code has it."""
    version = re.findall(r'__version__ = "(.*)"', (root / "suite/__init__.py").read_text())[0]
    listed = re.findall(r"^## (\S+)", (root / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    if listed[:1] != [version] or version in listed[1:]:
        return f"the version is {version}: it must head CHANGELOG.md, and stand there once"
    if not (root / ".git").exists():
        return ""
    compare = ["git", "diff", "--quiet", f"v{version}", "--", "suite", "clquant_pytest.py"]
    # Without that tag git's status is 128.
    if subprocess.run(compare, cwd=root, capture_output=True, check=False).returncode == 1:
        return f"the code has changed since the release v{version}: raise suite.__version__"
    return ""


if __name__ == "__main__":
    sys.exit(problem(Path(__file__).resolve().parent.parent) or 0)
