"""ggml itself, from the user's own build: `--impl ggml:lib=DIR`."""
