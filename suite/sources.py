"""Reads a kernel file with its headers expanded in place.

One self-contained text builds from any folder, exports as one file, and lets a driver's cache
notice a changed header.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from suite.errors import InputError

MAX_SOURCE_BYTES = 16 << 20

# Comments and strings are matched too, so that an #include inside one is left alone.
_COMMENT_STRING_OR_INCLUDE = re.compile(
    r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"'
    r'|^[ \t]*#[ \t]*include[ \t]*["<](?P<header>[^">\n]+)[">](?:[ \t]*//[^\n]*)?'
    r"|^[ \t]*#[ \t]*pragma[ \t]+(?P<once>once)\b",
    re.DOTALL | re.MULTILINE,
)


def read_source(path: Path, include_folders: Sequence[Path] = ()) -> str:
    """A header that is not found stays an #include: it may lie in a branch that is never built."""
    guard_numbers: dict[Path, int] = {}
    bytes_left = MAX_SOURCE_BYTES

    def expand(file: Path, enclosing: tuple[Path, ...]) -> str:
        nonlocal bytes_left
        bytes_left -= file.stat().st_size
        if bytes_left < 0:
            raise InputError(f"{path} is over {MAX_SOURCE_BYTES >> 20} MiB with its headers")
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text:
            raise InputError(f"{file} holds NUL bytes, as UTF-16 does: save it as UTF-8")
        included_once = False

        def replace(match: re.Match[str]) -> str:
            nonlocal included_once
            if match["once"]:
                included_once = True
                return ""
            if match["header"] is None:  # a comment or a string
                return match[0]
            folders = file.parent, *include_folders
            candidates = ((folder / match["header"]).resolve() for folder in folders)
            header = next((candidate for candidate in candidates if candidate.is_file()), None)
            if header is None:
                return match[0]
            if header in (*enclosing, file):  # a circular #include
                return ""
            line = text.count("\n", 0, match.start()) + 1
            return f"{expand(header, (*enclosing, file))}\n{_line_mark(line, file)}"

        body = _line_mark(1, file) + _COMMENT_STRING_OR_INCLUDE.sub(replace, text)
        if not included_once:
            return body
        # `#pragma once` means nothing within one text, so it becomes an include guard.
        guard = f"CLQUANT_ONCE_{guard_numbers.setdefault(file, len(guard_numbers))}"
        return f"#ifndef {guard}\n#define {guard}\n{body}\n#endif"

    return expand(path.resolve(), ())


def code_of(source: str) -> str:
    """The source without its comments, quoted text, `#include` and `#pragma once`."""
    return _COMMENT_STRING_OR_INCLUDE.sub(" ", source)


def _line_mark(line: int, file: Path) -> str:
    """A #line directive, so that the build log names the user's own files and lines."""
    name = re.sub(r"[^\w.+ -]", "_", file.name, flags=re.ASCII)
    return f'#line {line} "{name}"\n'
