"""The kernels' shared loops and their launch plans. A layer adds only its arithmetic."""
