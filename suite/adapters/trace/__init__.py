"""What the trace (agent/c/trace.h) tells of a runtime's kernels: a bridge's, or a Python file's."""
