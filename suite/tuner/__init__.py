"""`clquant tune`: searches an implementation's launch parameters for one device."""
