"""quantized_fully_connected, quantized_conv2d and rescale."""
