"""A device as its driver describes it: plain data, readable without OpenCL."""

import re

import msgspec

from suite.runs.record import Count

MIB = 1 << 20
_ADRENO_MODEL = re.compile(r"Adreno ?(?:\(TM\))? ?([A-Z]?\d[\w-]*)")
_MOBILE_GPUS = re.compile(r"Adreno|Mali|Immortalis|PowerVR|Xclipse|Maleoon|Vivante|V3D", re.I)


class DeviceInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # "gpu", "cpu" or "other"
    vendor: str
    platform: str
    platform_version: str
    ordinal: Count  # among its platform's devices, which tells two equal cards apart
    driver_version: str
    opencl_version: str
    opencl_c_version: str
    embedded_profile: bool
    compute_units: Count
    memory_bytes: Count
    max_buffer_bytes: Count
    reported_cache_bytes: Count
    local_memory_bytes: Count
    max_work_group: Count
    float_width: Count
    exact_divide: bool
    has_fma: bool
    keeps_subnormals: bool
    extensions: tuple[str, ...]
    # Runs of the first release lack these.
    max_work_item_sizes: tuple[Count, ...] = ()
    rounds_to_nearest: bool = True
    has_inf_nan: bool = True
    keeps_half_subnormals: bool = True  # in cl_khr_fp16's arithmetic
    compute_capability: tuple[Count, Count] = (0, 0)  # NVIDIA's
    cpu_lacks: tuple[str, ...] = ()  # instruction sets that the host's CPU lacks, by NumPy's names
    cpu_vnni: tuple[str, ...] = ()  # the forms of VNNI that it has, by Linux's names
    has_watchdog: bool = True  # assumed for a GPU, unless NVIDIA's driver reports none
    max_image_buffer_pixels: Count = 0
    max_image2d_size: tuple[Count, Count] = (0, 0)

    @property
    def has_images(self) -> bool:
        return self.max_image2d_size[0] > 0

    @property
    def has_int64(self) -> bool:
        return not self.embedded_profile or "cles_khr_int64" in self.extensions

    @property
    def is_mobile_gpu(self) -> bool:
        return self.kind == "gpu" and bool(_MOBILE_GPUS.search(self.name))

    @property
    def full_name(self) -> str:
        """Most Adrenos share one name, and give their model only with their OpenCL version."""
        model = _ADRENO_MODEL.search(self.opencl_version)
        if model and "Adreno" in self.name and not _ADRENO_MODEL.search(self.name):
            return f"{self.name} {model[1]}"
        return self.name

    @property
    def title(self) -> str:
        return f"{self.full_name} ({self.platform} {self.driver_version})"

    @property
    def identity(self) -> tuple[str, str, str, int]:
        return self.platform, self.platform_version, self.full_name, self.ordinal

    @property
    def cache_bytes(self) -> int:
        """The last-level cache, estimated upwards: drivers often report an inner one, or none."""
        usual = 64 * MIB if self.kind == "gpu" else 32 * MIB
        return max(self.reported_cache_bytes, min(usual, self.memory_bytes // 64))

    @property
    def memory_bound_bytes(self) -> int:
        """Data of at least this size are too large for the cache, so they measure the memory."""
        return 4 * self.cache_bytes

    @property
    def on_chip_bytes(self) -> int:
        """How much data one compute unit can keep on the chip, so that a second read is free."""
        if self.kind == "cpu":
            return self.cache_bytes // self.compute_units
        return 256 << 10  # the registers of a large GPU's compute unit
