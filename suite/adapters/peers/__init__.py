"""Other runtimes, each behind the one adapter interface."""
