"""Whole runtimes, each behind a shared library that an agent hosts: agent/c/clquant_bridge.h."""
