"""Other runtimes, each behind the one adapter interface. A module's `Peer` takes its options."""
