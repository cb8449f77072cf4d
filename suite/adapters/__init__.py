"""One interface over every implementation: ours, a user's, and other runtimes'."""

__all__: list[str] = []
