"""What runs launches on a device: contexts, operators, workloads and timers."""
