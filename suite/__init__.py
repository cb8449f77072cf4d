"""clquant: the conformance and benchmark suite for OpenCL quantization layers."""

__version__ = "0.3.0"
