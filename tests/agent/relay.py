"""python relay.py KIND COMMAND: runs the command behind a link with one kind of flaw."""

import os
import random
import subprocess
import sys
import threading
import time

# Later bytes pass at once, which keeps the tests short.
SLOW_BYTES_PER_S, SLOW_BYTES = 100_000, 1_000_000


def chunks_of(file):
    return iter(lambda: os.read(file, 4096), b"")


def windows_input(chunks):
    """As the C runtime reads in text mode. After a CR it waits for the next byte."""
    held = b""
    for chunk in chunks:
        text, end, _ = (held + chunk).partition(b"\x1a")
        held = b"\r" if text.endswith(b"\r") and not end else b""
        yield text.removesuffix(held).replace(b"\r\n", b"\n")
        if end:
            return


def windows_output(chunks):
    return (chunk.replace(b"\n", b"\r\n") for chunk in chunks)


def slow(chunks):
    passed = 0
    for chunk in chunks:
        if (passed := passed + len(chunk)) < SLOW_BYTES:
            time.sleep(len(chunk) / SLOW_BYTES_PER_S)
        yield chunk


def chatty(chunks):
    rng = random.Random(0)
    for chunk in chunks:
        at = rng.randrange(len(chunk))
        yield chunk[:at] + "W/gpu: 41 °C, 温度 🔥\r\n".encode() + chunk[at:]


def deaf(chunks):
    return (b"" for _ in chunks)


# What each kind does to the commands, and to the replies.
KINDS = {
    "windows": (windows_input, windows_output),
    "slow": (slow, slow),
    "chatty": (iter, chatty),
    "deaf": (deaf, iter),
}


def pump(chunks, target):
    with target:
        for chunk in chunks:
            target.write(chunk)
            target.flush()


if __name__ == "__main__":
    inward, outward = KINDS[sys.argv[1]]
    agent = subprocess.Popen(sys.argv[2], shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    threading.Thread(target=pump, args=(inward(chunks_of(0)), agent.stdin), daemon=True).start()
    pump(outward(chunks_of(agent.stdout.fileno())), sys.stdout.buffer)
