"""The C agent's source, and the pipe to a running one. Nothing here loads OpenCL."""
