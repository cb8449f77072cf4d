// Spells each case in ACL's terms. ACL lists a tensor's axes innermost first.
#include "layers.hpp"

#include <map>

#include "arm_compute/core/utils/quantization/AsymmHelpers.h"
#include "arm_compute/runtime/CL/functions/CLConvolutionLayer.h"
#include "arm_compute/runtime/CL/functions/CLDepthwiseConvolutionLayer.h"
#include "arm_compute/runtime/CL/functions/CLDequantizationLayer.h"
#include "arm_compute/runtime/CL/functions/CLElementwiseOperations.h"
#include "arm_compute/runtime/CL/functions/CLFullyConnectedLayer.h"
#include "arm_compute/runtime/CL/functions/CLGEMMLowpOutputStage.h"
#include "arm_compute/runtime/CL/functions/CLPixelWiseMultiplication.h"
#include "arm_compute/runtime/CL/functions/CLQuantizationLayer.h"

namespace {
using acl::DataLayout;
using acl::DataType;
using acl::TensorShape;
using Numbers = std::vector<double>;

Numbers numbers(const clquant_case &problem, const std::string &name, Numbers otherwise = {}) {
  const clquant_parameter *found = clquant_parameter_named(&problem, name.c_str());
  return found ? Numbers(found->numbers, found->numbers + found->count) : otherwise;
}

bool are_zero(const Numbers &values) {
  return std::all_of(values.begin(), values.end(), [](double value) { return value == 0; });
}

void require_known(const clquant_case &problem, std::vector<const char *> known) {
  known.push_back(nullptr);
  if (const char *unknown = clquant_unknown_parameter(&problem, known.data()))
    throw Refusal(std::string("ACL's layer takes no ") + unknown);
}

void require(const acl::Status &validation) {
  if (!validation) throw Refusal("ACL refuses it: " + validation.error_description());
}

const clquant_tensor &source_of(const clquant_case &problem) { return problem.tensors[0]; }
const clquant_tensor &result_of(const clquant_case &problem) { return problem.tensors[problem.tensor_count - 1]; }

size_t elements(const clquant_tensor &tensor, size_t first_axis, size_t end_axis) {
  size_t count = 1;
  for (size_t axis = first_axis; axis < end_axis; axis++) count *= tensor.shape[axis];
  return count;
}

// Axes beyond the last `rank` are merged into the outermost.
TensorShape shape_of(const clquant_tensor &tensor, size_t rank = TensorShape::num_max_dimensions) {
  TensorShape shape(1u);
  rank = std::min(rank, tensor.rank);
  for (size_t axis = 0; axis + 1 < rank; axis++) shape.set(axis, tensor.shape[tensor.rank - 1 - axis]);
  if (rank) shape.set(rank - 1, elements(tensor, 0, tensor.rank - rank + 1));
  return shape;
}

DataType type_of(const clquant_tensor &tensor) {
  static const std::map<std::string, DataType> types = {
      {"float32", DataType::F32},     {"float16", DataType::F16},          {"bfloat16", DataType::BFLOAT16},
      {"uint8", DataType::QASYMM8},   {"int8", DataType::QASYMM8_SIGNED},  {"uint16", DataType::QASYMM16},
      {"int16", DataType::QSYMM16},   {"int32", DataType::S32}};
  if (!types.count(tensor.type)) throw Refusal(std::string("ACL has no ") + tensor.type);
  return types.at(tensor.type);
}

// A tensor of codes, with the parameters whose names start with `prefix`.
void describe_codes(Tensor &described, const clquant_case &problem, const clquant_tensor &tensor,
                    const std::string &prefix, const TensorShape &shape, DataLayout layout = DataLayout::NCHW) {
  Numbers scales = numbers(problem, prefix + "scale", {1}), zero_points = numbers(problem, prefix + "zero_point", {0});
  DataType type = type_of(tensor);
  if (scales.size() > 1 || zero_points.size() > 1) {
    if (type != DataType::QASYMM8_SIGNED || !are_zero(zero_points) || scales.size() == 1)
      throw Refusal("ACL has scales for each channel only for int8 without a zero point");
    std::vector<float> floats(scales.begin(), scales.end());
    return described.describe(shape, DataType::QSYMM8_PER_CHANNEL, acl::QuantizationInfo(floats), layout);
  }
  if (type == DataType::QSYMM16 && !are_zero(zero_points)) throw Refusal("ACL's int16 has no zero point");
  acl::QuantizationInfo quantization(static_cast<float>(scales[0]), static_cast<int>(zero_points[0]));
  described.describe(shape, type, quantization, layout);
}

// Returns the bias, or null if the case has none.
Tensor *describe_bias(const clquant_case &problem, Layer &layer) {
  size_t count = numbers(problem, "bias").size();
  if (count) layer.bias.describe(TensorShape(count), DataType::S32);
  return count ? &layer.bias : nullptr;
}

const acl::ITensorInfo *info_of(const Tensor *tensor) { return tensor ? tensor->info() : nullptr; }

template <typename Function>
Function &create(Layer &layer, const char *form) {
  layer.function = std::make_unique<Function>();
  layer.form = form;
  return static_cast<Function &>(*layer.function);
}

// ---- quantize, requantize and dequantize ----

void quantize(const clquant_case &problem, Layer &layer) {
  require_known(problem, {"src_scale", "src_zero_point", "scale", "zero_point", "dtype"});
  const clquant_tensor &source = source_of(problem);
  if (strcmp(problem.layer, "requantize")) layer.input.describe(shape_of(source), type_of(source));
  else describe_codes(layer.input, problem, source, "src_", shape_of(source));
  describe_codes(layer.output, problem, result_of(problem), "", shape_of(source));
  require(acl::CLQuantizationLayer::validate(layer.input.info(), layer.output.info()));
  create<acl::CLQuantizationLayer>(layer, "CLQuantizationLayer").configure(&layer.input, &layer.output);
}

void dequantize(const clquant_case &problem, Layer &layer) {
  require_known(problem, {"scale", "zero_point", "dtype", "axis"});
  const clquant_tensor &source = source_of(problem);
  TensorShape shape = shape_of(source);
  DataLayout layout = DataLayout::NCHW;
  if (numbers(problem, "scale").size() > 1) {  // ACL's channels are the last axis, or the third last
    size_t axis = (source.rank + static_cast<int>(numbers(problem, "axis", {0})[0])) % source.rank;
    size_t outer = elements(source, 0, axis), inner = elements(source, axis + 1, source.rank);
    size_t width = source.shape[source.rank - 1];
    if (axis + 1 == source.rank) layout = DataLayout::NHWC, shape = shape_of(source, 4);
    else shape = TensorShape(width, inner / width, static_cast<size_t>(source.shape[axis]), outer);
  }
  describe_codes(layer.input, problem, source, "", shape, layout);
  layer.output.describe(shape, type_of(result_of(problem)), {}, layout);
  require(acl::CLDequantizationLayer::validate(layer.input.info(), layer.output.info()));
  create<acl::CLDequantizationLayer>(layer, "CLDequantizationLayer").configure(&layer.input, &layer.output);
}

// ---- The integer layers. ACL has one output stage in them, whichever the case names ----

std::vector<const char *> product_parameters() {
  return {"src_scale", "src_zero_point", "weight_scale", "weight_zero_point", "scale",
          "zero_point", "bias", "clamp", "output_stage"};
}

// ACL takes a clamp as an activation, whose bounds are real values.
acl::ActivationLayerInfo activation_of(const clquant_case &problem, const Tensor &output) {
  Numbers clamp = numbers(problem, "clamp");
  if (clamp.empty()) return {};
  acl::UniformQuantizationInfo codes = output.info()->quantization_info().uniform();
  auto real = [&](double code) { return static_cast<float>(code - codes.offset) * codes.scale; };
  for (double code : clamp)
    if (std::round(real(code) / codes.scale) + codes.offset != code)
      throw Refusal("float32 cannot hold the clamp's real values, which ACL takes");
  return {acl::ActivationLayerInfo::ActivationFunction::LU_BOUNDED_RELU, real(clamp[1]), real(clamp[0])};
}

void fully_connected(const clquant_case &problem, Layer &layer) {
  require_known(problem, product_parameters());
  const clquant_tensor &weights = *clquant_tensor_named(&problem, "weights");
  describe_codes(layer.input, problem, source_of(problem), "src_", shape_of(source_of(problem), 2));
  describe_codes(layer.weights, problem, weights, "weight_", shape_of(weights));
  describe_codes(layer.output, problem, result_of(problem), "", shape_of(result_of(problem), 2));
  Tensor *bias = describe_bias(problem, layer);
  acl::FullyConnectedLayerInfo options;
  options.activation_info = activation_of(problem, layer.output);
  require(acl::CLFullyConnectedLayer::validate(layer.input.info(), layer.weights.info(), info_of(bias),
                                               layer.output.info(), options));
  create<acl::CLFullyConnectedLayer>(layer, "CLFullyConnectedLayer")
      .configure(&layer.input, &layer.weights, bias, &layer.output, options);
}

void convolution(const clquant_case &problem, Layer &layer) {
  std::vector<const char *> known = product_parameters();
  known.insert(known.end(), {"stride", "padding", "dilation", "groups"});
  require_known(problem, known);
  const clquant_tensor &x = source_of(problem), &weights = *clquant_tensor_named(&problem, "weights");
  auto whole = [&](const char *name, size_t index, double otherwise) {
    return static_cast<unsigned>(numbers(problem, name, Numbers(index + 1, otherwise))[index]);
  };
  // A case gives rows before columns, and its padding as top, bottom, left and right.
  acl::PadStrideInfo window(whole("stride", 1, 1), whole("stride", 0, 1), whole("padding", 2, 0),
                            whole("padding", 3, 0), whole("padding", 0, 0), whole("padding", 1, 0),
                            acl::DimensionRoundingType::FLOOR);
  acl::Size2D dilation(whole("dilation", 1, 1), whole("dilation", 0, 1));
  unsigned groups = whole("groups", 0, 1), outputs = static_cast<unsigned>(weights.shape[0]);
  layer.is_depthwise = groups > 1 && groups == x.shape[3];
  TensorShape kernel = shape_of(weights);
  if (layer.is_depthwise) kernel = TensorShape(static_cast<size_t>(outputs), kernel[1], kernel[2]);
  describe_codes(layer.input, problem, x, "src_", shape_of(x), DataLayout::NHWC);
  describe_codes(layer.weights, problem, weights, "weight_", kernel, DataLayout::NHWC);
  describe_codes(layer.output, problem, result_of(problem), "", shape_of(result_of(problem)), DataLayout::NHWC);
  Tensor *bias = describe_bias(problem, layer);
  acl::ActivationLayerInfo activation = activation_of(problem, layer.output);
  if (layer.is_depthwise) {
    require(acl::CLDepthwiseConvolutionLayer::validate(layer.input.info(), layer.weights.info(), info_of(bias),
                                                       layer.output.info(), window, outputs / groups, activation, dilation));
    create<acl::CLDepthwiseConvolutionLayer>(layer, "CLDepthwiseConvolutionLayer")
        .configure(&layer.input, &layer.weights, bias, &layer.output, window, outputs / groups, activation, dilation);
    return;
  }
  require(acl::CLConvolutionLayer::validate(layer.input.info(), layer.weights.info(), info_of(bias),
                                            layer.output.info(), window, {}, dilation, activation, false, groups));
  create<acl::CLConvolutionLayer>(layer, "CLConvolutionLayer")
      .configure(&layer.input, &layer.weights, bias, &layer.output, window, {}, dilation, activation, false, groups);
}

void output_stage(const clquant_case &problem, Layer &layer) {
  require_known(problem, {"src_scale", "weight_scale", "scale", "zero_point", "dtype", "bias", "clamp", "output_stage"});
  if (numbers(problem, "weight_scale").size() > 1) throw Refusal("ACL's output stage takes one multiplier");
  auto first = [&](const char *name) { return static_cast<float>(numbers(problem, name, {0})[0]); };
  const clquant_parameter *named = clquant_parameter_named(&problem, "output_stage");
  bool is_float = named && !strcmp(named->text, "float"), is_signed = !strcmp(result_of(problem).type, "int8");
  Numbers clamp = numbers(problem, "clamp", is_signed ? Numbers{-128, 127} : Numbers{0, 255});
  acl::GEMMLowpOutputStageInfo stage;
  stage.type = is_float ? acl::GEMMLowpOutputStageType::QUANTIZE_DOWN_FLOAT
                        : acl::GEMMLowpOutputStageType::QUANTIZE_DOWN_FIXEDPOINT;
  stage.output_data_type = type_of(result_of(problem));
  stage.gemmlowp_offset = static_cast<int>(first("zero_point"));
  stage.gemmlowp_min_bound = static_cast<int>(clamp[0]);
  stage.gemmlowp_max_bound = static_cast<int>(clamp[1]);
  stage.gemmlowp_real_multiplier = first("src_scale") * first("weight_scale") / first("scale");  // as its layers do
  require(acl::quantization::calculate_quantized_multiplier(stage.gemmlowp_real_multiplier,
                                                            &stage.gemmlowp_multiplier, &stage.gemmlowp_shift));
  layer.input.describe(shape_of(source_of(problem)), DataType::S32);
  describe_codes(layer.output, problem, result_of(problem), "", shape_of(result_of(problem)));
  Tensor *bias = describe_bias(problem, layer);
  require(acl::CLGEMMLowpOutputStage::validate(layer.input.info(), info_of(bias), layer.output.info(), stage));
  create<acl::CLGEMMLowpOutputStage>(layer, "CLGEMMLowpOutputStage").configure(&layer.input, bias, &layer.output, stage);
}

// ---- Add and multiply. ACL computes both in floats ----

void describe_pair(const clquant_case &problem, Layer &layer) {
  require_known(problem, {"a_scale", "a_zero_point", "b_scale", "b_zero_point", "scale", "zero_point", "output_stage"});
  const clquant_tensor &a = source_of(problem), &b = *clquant_tensor_named(&problem, "b"), &y = result_of(problem);
  if (y.rank > TensorShape::num_max_dimensions) throw Refusal("ACL broadcasts at most six axes");
  describe_codes(layer.input, problem, a, "a_", shape_of(a));
  describe_codes(layer.second_input, problem, b, "b_", shape_of(b));
  describe_codes(layer.output, problem, y, "", shape_of(y));
}

void add(const clquant_case &problem, Layer &layer) {
  describe_pair(problem, layer);
  const acl::ConvertPolicy policy = acl::ConvertPolicy::SATURATE;
  require(acl::CLArithmeticAddition::validate(layer.input.info(), layer.second_input.info(), layer.output.info(), policy));
  create<acl::CLArithmeticAddition>(layer, "CLArithmeticAddition")
      .configure(&layer.input, &layer.second_input, &layer.output, policy);
}

void multiply(const clquant_case &problem, Layer &layer) {
  describe_pair(problem, layer);
  const acl::ConvertPolicy policy = acl::ConvertPolicy::SATURATE;
  const acl::RoundingPolicy rounding = acl::RoundingPolicy::TO_NEAREST_EVEN;
  require(acl::CLPixelWiseMultiplication::validate(layer.input.info(), layer.second_input.info(), layer.output.info(),
                                                   /*scale=*/1, policy, rounding));
  create<acl::CLPixelWiseMultiplication>(layer, "CLPixelWiseMultiplication")
      .configure(&layer.input, &layer.second_input, &layer.output, /*scale=*/1, policy, rounding);
}
}  // namespace

Configure configuring(const char *layer) {
  static const std::map<std::string, Configure> layers = {
      {"quantize", quantize}, {"requantize", quantize}, {"dequantize", dequantize},
      {"quantized_fully_connected", fully_connected}, {"quantized_conv2d", convolution},
      {"rescale", output_stage}, {"quantized_add", add}, {"quantized_mul", multiply}};
  return layers.count(layer) ? layers.at(layer) : nullptr;
}
