"""One interface over every implementation: ours, a user's, and other runtimes'."""
