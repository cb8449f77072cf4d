"""What a worker's death means."""

from pathlib import Path

from suite.runs.record import Key, Record, Verdict, record_for

_STACK_LINES = 6


def record_of_death(key: Key, last_words: Path, timeout: float, replay: str) -> Record:
    """`last_words` is where faulthandler wrote, if it had the chance."""
    lines = last_words.read_text(errors="replace").splitlines() if last_words.exists() else []
    hung = any(line.startswith("Timeout (") for line in lines)
    signal = next((line.partition(": ")[2] for line in lines if line.startswith("Fatal")), "")
    cause = "hung" if hung else f"the process died: {signal or 'it exited, or was killed'}"
    stack = [] if hung else [line for line in lines if line.startswith("  File")][:_STACK_LINES]
    headline = f"no result after {timeout:g} s; --case-timeout sets the limit" if hung else cause
    return record_for(
        key,
        Verdict.TIMEOUT if hung else Verdict.CRASH,
        causes=(cause,),
        detail="\n".join([headline, *stack]),
        replay=replay,
    )
