"""Plain kernels and their manifests, as a user would write them for today's formats."""

SOURCE = """
#pragma OPENCL FP_CONTRACT OFF
kernel void quantize(global const float *x, global uchar *q, global const float *scale,
                     global const int *zero, int size, int length, int inner, int block) {
  uchar byte = 0;
  for (int half_byte = 0, i = 2 * get_global_id(0); half_byte < 2 && i < size; half_byte++, i++) {
    int step = i / inner, blocks = (length + block - 1) / block;
    int at = (step / length * blocks + step % length / block) * inner + i % inner;
    byte |= ((int)clamp(rint(x[i] / scale[at]) + zero[at], -8.0f, 7.0f) & 15) << 4 * half_byte;
  }
  q[get_global_id(0)] = byte;
}
kernel void dequantize_gguf(global const uchar *data, global float *x) {
  int i = get_global_id(0);
  global const uchar *block = data + i / 32 * 34;
  x[i] = vload_half(0, (global const half *)block) * (char)block[2 + i % 32];
}
kernel void hybrid_fully_connected(global const float *x, global const char *weights,
                                   global float *y, global const float *weight_scale,
                                   global const float *bias, int depth) {
  int n = get_global_id(0), row = get_global_id(1), sum = 0;
  float scale = 0;
  x += row * depth;
  for (int k = 0; k < depth; k++) scale = fmax(scale, fabs(x[k]));
  scale /= 127;
  for (int k = 0; k < depth; k++) sum += (int)rint(x[k] / scale) * weights[n * depth + k];
  y[row * get_global_size(0) + n] = sum * (scale * weight_scale[n]) + bias[n];
}
"""
_MANIFESTS = {
    "quantize": """
supports = { input_types = ["float32"], output_types = ["int4"], axes = ["any"], blocks = true }
[kernel]
global_size = "q.nbytes"
arguments = [
    { tensor = "x" }, { tensor = "q" },
    { constant = "scale", type = "float" }, { constant = "zero_point", type = "int" },
    { int = "x.size" }, { int = "channels" }, { int = "inner" }, { int = "block_size" },
]
""",
    "dequantize_gguf": """
supports = { input_types = ["uint8"], formats = ["Q8_0"], when = "format == 'q8_0'" }
[kernel]
global_size = "x.size"
arguments = [{ tensor = "data" }, { tensor = "x" }]
""",
    "hybrid_fully_connected": """
supports = { input_types = ["float32"], when = "bias is not None" }
[kernel]
global_size = ["y.dim(-1)", "prod(x.shape[:-1])"]
arguments = [
    { tensor = "x" }, { tensor = "weights" }, { tensor = "y" },
    { constant = "weight_scale", type = "float" }, { constant = "bias", type = "float" },
    { int = "x.dim(-1)" },
]
""",
}
CASES = {
    "quantize": "quantize-float32-int4-5x11x27-*-block*",
    "dequantize_gguf": "*-q8_0-9x512-*",
    "hybrid_fully_connected": "*-float32-17x67-n19-*",
}


def manifest_for(folder, layer, right="", wrong=""):
    assert right in SOURCE
    (folder / "kernels.cl").write_text(SOURCE.replace(right, wrong))
    text = f'layer = "{layer}"\nsource = "kernels.cl"{_MANIFESTS[layer]}entry = "{layer}"'
    (path := folder / f"{layer}.toml").write_text(text)
    return path
