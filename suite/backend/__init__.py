"""Access to a device: memory, launches and its timer, through pyopencl or through the agent."""
