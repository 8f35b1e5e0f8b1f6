"""Problems with the user's input: where they are, their cause and their fix."""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning"]

EXAMPLES_KEPT = 5


@dataclass(frozen=True)
class Location:
    """A file, or a command-line flag, and perhaps a line of it."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


@dataclass
class Diagnostic:
    """One kind of problem: its first occurrence in full, then a count and a few more places.

    `Problems` merges diagnostics that share a `code`. Code that must react to a particular problem
    compares the `code`, and never reads the wording.
    """

    where: Location
    problem: str
    fix: str = ""
    severity: Severity = "error"
    code: str = ""
    count: int = 1
    also: list[Location] = field(default_factory=list)

    def __str__(self) -> str:
        text = f"{self.where}: {self.severity}: {self.problem}"
        if self.fix:
            text += f"; {self.fix}"
        if self.count > 1:
            places = ", ".join(map(str, self.also))
            rest = ", ..." if self.count > len(self.also) + 1 else ""
            text += f"\n    {self.count} in all; also at {places}{rest}"
        return text


class InputError(Exception):
    """Input that cannot be used.

    Attributes:
        diagnostics: Everything found so far, warnings included. Each has the place (`where`), the
            `problem`, a `fix` and a `severity`.
    """

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = list(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))


def refusal(where: Location | str, problem: str, fix: str = "") -> InputError:
    """The exception for a single problem that ends the reading of a file."""
    return InputError(
        [Diagnostic(Location(where) if isinstance(where, str) else where, problem, fix)]
    )


class Problems:
    """Collects diagnostics so that one pass reports them all, merging those of one `code`."""

    def __init__(self) -> None:
        self._found: dict[object, Diagnostic] = {}

    def __len__(self) -> int:
        return len(self._found)

    def error(self, where: Location, problem: str, fix: str = "", code: str = "") -> None:
        self.add(Diagnostic(where, problem, fix, "error", code))

    def warn(self, where: Location, problem: str, fix: str = "", code: str = "") -> None:
        self.add(Diagnostic(where, problem, fix, "warning", code))

    def add(self, new: Diagnostic) -> None:
        key = (new.severity, new.code or (new.where, new.problem))
        first = self._found.setdefault(key, new)
        if first is not new and new.code:
            first.count += new.count
            first.also += [new.where, *new.also][: EXAMPLES_KEPT - 1 - len(first.also)]

    def extend(self, diagnostics: Iterable[Diagnostic]) -> None:
        for diagnostic in diagnostics:
            self.add(diagnostic)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Warnings first, so that the errors are the last thing on the screen."""
        return sorted(self._found.values(), key=lambda found: found.severity == "error")

    @property
    def errors(self) -> int:
        return sum(found.count for found in self._found.values() if found.severity == "error")

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """An `InputError` ends the block and is kept, so that other files still get checked."""
        try:
            yield
        except InputError as error:
            self.extend(error.diagnostics)

    def raise_if_failed(self) -> None:
        if self.errors:
            raise InputError(self.diagnostics)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A fix that names the known word of which `word` is a slip or the start, or else ""."""
    plain = {letters_of(candidate): candidate for candidate in known}
    typed = letters_of(word[:100])
    longer = [candidate for candidate in plain if len(typed) > 2 and candidate.startswith(typed)]
    if typed not in plain and len(longer) == 1:
        return f"did you mean {plain[longer[0]]}?"
    most = (len(typed) > 3) + (len(typed) > 8)
    slips = {each: _slips(typed, each) for each in plain if abs(len(each) - len(typed)) <= most}
    near = [each for each, count in slips.items() if count <= most]
    return f"did you mean {plain[min(near, key=slips.__getitem__)]}?" if near else ""


def letters_of(word: str) -> str:
    """Without its case, dashes and underscores."""
    return word.lower().replace("-", "").replace("_", "")


def _slips(typed: str, meant: str) -> int:
    """How many letters were added, dropped, changed or swapped with the next."""
    rows = [list(range(len(meant) + 1))]
    for i, letter in enumerate(typed):
        row = [i + 1]
        for j, other in enumerate(meant):
            costs = [rows[i][j] + (letter != other), rows[i][j + 1] + 1, row[j] + 1]
            if i and j and (typed[i - 1], letter) == (other, meant[j - 1]):
                costs.append(rows[i - 1][j - 1] + 1)
            row.append(min(costs))
        rows.append(row)
    return rows[-1][-1]


def excerpt(text: str, limit: int = 60) -> str:
    """The user's text, quoted for a message: short, and free of control characters."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


OUT_OF_MEMORY = "out of memory; raise subdivisions, or lower width and height"
DOCTOR = "run `yolojax doctor` to check the device and its libraries"
# In the words of XLA, its autotuner, CUDA, cuBLAS, cuDNN, C++ and OpenCV.
_NO_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|out.of.memory|ALLOC(ATION)?_FAILED|bad_alloc|insufficient memory", re.I
)
_XLA_FAILURE = re.compile(
    "(INTERNAL|UNKNOWN|UNAVAILABLE|UNIMPLEMENTED|NOT_FOUND|FAILED_PRECONDITION): "
    "|Unable to initialize backend"
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """On the host or on a device. Libraries raise it as many types, so only the text tells."""
    if isinstance(error, InputError):  # its text may quote the user's
        return is_out_of_memory(error.__cause__)
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def is_device_error(error: BaseException) -> bool:
    """A later call of a compiled step raises XLA's errors as `ValueError`."""
    return type(error).__name__ == "JaxRuntimeError" or bool(_XLA_FAILURE.match(str(error)))


def counted(count: int, noun: str) -> str:
    """Such as `1 box` or `1,200 boxes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("x", "s")) else "s"
    return f"{count:,} {noun}{ending}"
