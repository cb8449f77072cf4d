"""A record on its way to the controller, and how an exception becomes one."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

import suite
from suite.errors import BuildError, DriverError, InputError, UnsupportedError
from suite.runs.record import Key, Record, Verdict, record_for


@dataclass(frozen=True)
class Result:
    record: Record
    # After a driver error or a touched guard, nothing in this process can be trusted.
    spoils_process: bool = False

    def amended(self, **fields: object) -> "Result":
        return Result(msgspec.structs.replace(self.record, **fields), self.spoils_process)


def contained(key: Key, attempt: Callable[[], Result]) -> Result:
    """Whatever the implementation raises becomes this case's verdict."""

    def failure(cause: str, detail: str) -> Record:
        # Drivers and users may write anything, and a record must still be valid text.
        detail = detail.encode(errors="replace").decode()
        return record_for(key, Verdict.FAIL, causes=(cause,), detail=detail)

    try:
        return attempt()
    except (UnsupportedError, NotImplementedError) as error:
        return Result(record_for(key, Verdict.UNSUPPORTED, detail=str(error) or "not implemented"))
    except BuildError as error:
        return Result(failure("build error", str(error)))
    except DriverError as error:
        return Result(failure("driver error", str(error)), spoils_process=True)
    except InputError as error:
        return Result(failure("bad input", str(error)))
    except (Exception, SystemExit) as error:
        own = str(Path(suite.__file__).parent)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(own)] or frames[-1:]
        name = type(error).__name__
        where = "".join(traceback.format_list(theirs[-3:])).rstrip()
        return Result(failure(f"raised {name}", f"{name}: {error}\n{where}"))
