"""The known failures of the driver that `scripts/run` installs where it can get no other."""

from suite.devices.drivers import intel_extra
from suite.devices.survey import Device

_OF_THE_INTEL_EXTRA = ("builtins-nan_conversions-uint",)


def known_failures(device: Device) -> tuple[str, ...]:
    return _OF_THE_INTEL_EXTRA if device.library == intel_extra() else ()
