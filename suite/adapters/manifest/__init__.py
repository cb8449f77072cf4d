"""An unmodified OpenCL kernel, described by a TOML manifest. docs/manifests.md is the manual."""
