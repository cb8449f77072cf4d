"""Tables and plots, made from a run folder alone."""

__all__: list[str] = []
