"""An agent's devices, from its driver's answers alone, and whether each works."""

import struct
from collections.abc import Iterator

from suite.agent.link import Link
from suite.agent.protocol import Command, Step, text_of, words
from suite.runs.device import DeviceInfo

_MOST_DEVICES, _ABSURD = 64, 1 << 48
# What a 32-bit process can map beside its driver, in all and in one piece.
_MOST_BYTES_32, _MOST_BUFFER_BYTES_32 = 1536 << 20, 512 << 20
_OF_PLATFORM = {"platform": 0x0902, "platform_version": 0x0901}
_TEXTS = {
    "name": 0x102B,
    "vendor": 0x102C,
    "driver_version": 0x102D,
    "profile": 0x102E,
    "opencl_version": 0x102F,
    "extensions": 0x1030,
    "opencl_c_version": 0x103D,
}
_NUMBERS = {
    "type": 0x1000,
    "compute_units": 0x1002,
    "max_work_group": 0x1004,
    "max_work_item_sizes": 0x1005,
    "max_buffer_bytes": 0x1010,
    "image_width": 0x1011,
    "image_height": 0x1012,
    "has_images": 0x1016,
    "floats": 0x101B,
    "reported_cache_bytes": 0x101E,
    "memory_bytes": 0x101F,
    "local_memory_bytes": 0x1023,
    "platform_id": 0x1031,
    "halves": 0x1033,
    "shares_memory": 0x1035,
    "float_width": 0x103A,
    "image_buffer_pixels": 0x1040,
    "nvidia_major": 0x4000,
    "nvidia_minor": 0x4001,
    "nvidia_watchdog": 0x4005,
}
_CPU, _GPU = 2, 4
_DENORM, _INF_NAN, _ROUND_TO_NEAREST, _FMA, _EXACT_DIVIDE = 1, 2, 4, 32, 128
_TRIAL_SOURCE = b"kernel void trial(global int *out) { out[0] = 42; }"


def devices_of(link: Link) -> list[DeviceInfo]:
    """In the agent's own order."""
    (count,), _ = link.words_of(link.ask(Command.LIST), 1)
    if not 0 <= count <= _MOST_DEVICES:
        link.refuse(f"a list of {count:,} devices")
    answers = [dict(_answers(link, index)) for index in range(count)]
    platforms = [each["platform_id"] for each in answers]
    return [
        _described(link, each, platforms[:index].count(platforms[index]))
        for index, each in enumerate(answers)
    ]


def _answers(link: Link, index: int) -> Iterator[tuple[str, bytes]]:
    asked = {n: link.send(Command.QUERY_PLATFORM, index, code) for n, code in _OF_PLATFORM.items()}
    for name, code in (_TEXTS | _NUMBERS).items():
        asked[name] = link.send(Command.QUERY_DEVICE, index, code)
    return ((name, link.reply(number)) for name, number in asked.items())


def _described(link: Link, answers: dict[str, bytes], ordinal: int) -> DeviceInfo:
    text = {name: text_of(answers[name]) for name in (*_OF_PLATFORM, *_TEXTS)}
    number = {name: int.from_bytes(answers[name][:8], "little") % _ABSURD for name in _NUMBERS}
    listed, step = answers["max_work_item_sizes"], link.pointer_bytes
    sizes = [int.from_bytes(listed[at : at + step], "little") for at in range(0, 3 * step, step)]
    counts = [number[name] for name in ("compute_units", "max_work_group", "memory_bytes")]
    if not all(0 < each < _ABSURD for each in (*counts, *sizes, number["max_buffer_bytes"])):
        link.refuse(f"limits for {text['name'][:80]!r} that no device has")
    memory, largest = number["memory_bytes"], number["max_buffer_bytes"]
    if number["shares_memory"] and link.memory_bytes:
        # Some drivers report all of a phone's memory, much of which its system needs.
        memory = min(memory, link.memory_bytes // 2)
    if link.pointer_bytes == 4:
        memory, largest = min(memory, _MOST_BYTES_32), min(largest, _MOST_BUFFER_BYTES_32)
    floats, extensions = number["floats"], tuple(text["extensions"].split())
    is_nvidia, has_images = "cl_nv_device_attribute_query" in extensions, number["has_images"]
    return DeviceInfo(
        name=text["name"].strip(),
        kind="cpu" if number["type"] & _CPU else "gpu" if number["type"] & _GPU else "other",
        vendor=text["vendor"],
        platform=text["platform"],
        platform_version=text["platform_version"],
        ordinal=ordinal,
        driver_version=text["driver_version"],
        opencl_version=text["opencl_version"],
        opencl_c_version=text["opencl_c_version"],
        embedded_profile=text["profile"] != "FULL_PROFILE",
        compute_units=number["compute_units"],
        memory_bytes=memory,
        max_buffer_bytes=min(largest, memory),
        reported_cache_bytes=min(number["reported_cache_bytes"], memory),
        local_memory_bytes=min(number["local_memory_bytes"], memory),
        max_work_group=min(number["max_work_group"], sizes[0]),
        float_width=min(number["float_width"], 1 << 16),
        exact_divide=bool(floats & _EXACT_DIVIDE),
        has_fma=bool(floats & _FMA),
        keeps_subnormals=bool(floats & _DENORM),
        extensions=extensions,
        max_work_item_sizes=tuple(sizes),
        rounds_to_nearest=bool(floats & _ROUND_TO_NEAREST),
        has_inf_nan=bool(floats & _INF_NAN),
        keeps_half_subnormals="cl_khr_fp16" not in extensions or bool(number["halves"] & _DENORM),
        compute_capability=(number["nvidia_major"], number["nvidia_minor"])
        if is_nvidia
        else (0, 0),
        has_watchdog=not is_nvidia or bool(number["nvidia_watchdog"]),
        max_image_buffer_pixels=number["image_buffer_pixels"] if has_images else 0,
        max_image2d_size=(number["image_width"], number["image_height"]) if has_images else (0, 0),
    )


def trial_problem(link: Link, index: int) -> str:
    """Why the device cannot build and run a kernel, and copy as uploads do; empty if it can."""
    program, kernel, buffer = range(3)
    link.ask(Command.OPEN, index)
    (status, _), log = link.words_of(
        link.ask(Command.BUILD, program, payload=b"\0" + _TRIAL_SOURCE), 2
    )
    if status:
        return " ".join(text_of(log).split())[:300] or f"a build failed with status {status}"
    data = bytes(range(64))
    link.send(Command.NEW_BUFFER, buffer, len(data))
    link.send(Command.WRITE, buffer, 0, payload=data)
    link.send(Command.COPY, buffer, 5, buffer, 30, 21)
    link.send(Command.NEW_KERNEL, kernel, program, 1, 1, payload=b"trial")
    link.send(Command.SET_MEMORY, kernel, 0, buffer)
    link.send(Command.RUN, payload=words(Step.LAUNCH, kernel, 0, 0))
    found = link.ask(Command.READ, buffer, 0, len(data))[1:]
    if found[:4] != struct.pack("<i", 42):
        return "a trivial kernel gave a wrong result"
    is_copied = found[4:] == data[4:30] + data[5:26] + data[51:]
    return "" if is_copied else "a copy within a buffer gave wrong bytes"
