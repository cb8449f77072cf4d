"""--impl [LABEL=]NAME[:OPTION,...]: parsed and checked without loading the implementation."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import suite
from suite.adapters.kinds import KINDS, USAGE, ImplementationKind
from suite.errors import InputError

DEFAULT_IMPLEMENTATIONS = ("tuned", "stock")
SUITE_FOLDER = Path(suite.__file__).resolve().parent
STOCK_FOLDER = Path(__file__).parent / "stock"
DRIVER_LABEL = "driver"  # the label of records that are about the driver itself
_LABEL = re.compile(r"\w[\w.:,+-]*", re.ASCII)


@dataclass(frozen=True)
class Spec:
    text: str  # as typed
    label: str
    name: str  # its key in KINDS: a name such as "torch", or a user's file's suffix such as ".py"
    options: tuple[str, ...] = ()
    path: Path | None = None  # of the user's own code: a file, or a folder of libraries
    tuning: Path | None = None  # its --tuning file for the run's device
    tuning_digest: str = ""  # of the settings in that file
    tuning_notes: tuple[str, ...] = ()  # they name what is left out of an outdated file

    @property
    def kind(self) -> ImplementationKind:
        return KINDS[self.name]

    @property
    def has_kernels(self) -> bool:
        return self.kind.has_kernels

    @property
    def is_users_own(self) -> bool:
        return self.path is not None

    @property
    def manifests(self) -> list[Path]:
        if self.name == "stock":
            return sorted(STOCK_FOLDER.glob("*.toml"))
        return [self.path] if self.path and self.name == ".toml" else []  # named by its suffix

    def package_versions(self) -> list[str]:
        """The versions of the packages that it needs. Raises InputError if one is missing."""
        for package in self.kind.packages:
            if importlib.util.find_spec(package) is None:
                raise InputError(
                    f"--impl {self.name} needs {package}, from the `{self.kind.extra}` extra: "
                    f'pip install ".[{self.kind.extra}]" in a checkout'
                )
        owners = importlib.metadata.packages_distributions()
        names = [owner for package in self.kind.packages for owner in owners.get(package, ())]
        return [importlib.metadata.version(name) for name in names]


def parse_specs(texts: Sequence[str]) -> list[Spec]:
    specs = [_parse(text) for text in texts or DEFAULT_IMPLEMENTATIONS]
    labels = [spec.label for spec in specs]
    for label in labels:
        if labels.count(label) > 1 or label == DRIVER_LABEL:
            raise InputError(f"--impl: the label {label} is taken; give another, as LABEL=NAME")
    return specs


def _parse(text: str) -> Spec:
    label, rest = _split_label(text)
    name, _, listed = rest.partition(":")
    name = name.lower()
    kind = None if name.startswith(".") else KINDS.get(name)  # a bare suffix such as .py is no name
    path = Path(rest).expanduser()
    has_own_parser = kind is not None and kind.parse is not None
    # KINDS has file suffixes as keys too. In ggml:lib=my.py, though, the suffix is an option's.
    is_users_file = path.suffix.lower() in KINDS and not has_own_parser
    if is_users_file:
        if not path.is_file():
            raise InputError(f"--impl {rest}: no such file")
        stem = re.sub(r"[^\w.+-]|^\W", "_", path.stem, flags=re.ASCII)
        return Spec(text, label or stem, path.suffix.lower(), path=path.resolve())
    if not kind:  # USAGE ends in "a .toml manifest", which is what a .cl file needs
        raise InputError(
            f"--impl {text}: unknown implementation. Give one of {USAGE} "
            "(a .cl file needs one; `clquant examples` writes some)"
        )
    try:
        if kind.parse:
            options, label_tail, folder = kind.parse(listed)
        else:
            options = _switches(name, listed)
            label_tail, folder = ",".join(options), None
    except InputError as error:
        raise InputError(f"--impl {text}: {error}") from None
    default_label = f"{name}:{label_tail}" if label_tail else name
    return Spec(text, label or default_label, name, options, folder)


def _split_label(text: str) -> tuple[str, str]:
    """An = may also belong to a file's name, or to an option as in ggml:lib=DIR."""
    label, equals, rest = text.partition("=")
    name, _, key = label.lower().partition(":")
    keys = KINDS[name].keys if name in KINDS else ()
    # A bridge takes any key, so in bridge:KEY=VALUE,lib=FILE only `lib` shows that it is one.
    precedes_lib = bool(keys and key and re.match(r"[^:]*,\s*lib\s*=", rest))
    is_option = key.strip() in keys or precedes_lib
    if not equals or is_option or Path(text).is_file():
        return "", text
    if label and not _LABEL.fullmatch(label):
        raise InputError(f"--impl {text}: a label is letters, digits and . : , + - _")
    return label, rest


def _switches(name: str, listed: str) -> tuple[str, ...]:
    options = tuple(option.strip() for option in listed.lower().split(",") if option.strip())
    exclusive_sets = KINDS[name].switches
    counts = [sum(option in choices for option in options) for choices in exclusive_sets]
    has_unknown = sum(counts) < len(options)
    has_conflict = any(count > 1 for count in counts)
    if has_unknown or has_conflict:
        offered = ", ".join(" or ".join(choices) for choices in exclusive_sets) or "none"
        raise InputError(f"the options of {name} are: {offered}")
    return options
