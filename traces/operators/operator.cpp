// The places of the arguments are those of PyTorch's native_functions.yaml.
#include "hopcast/traces/operators/operator.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <functional>
#include <numeric>

namespace hopcast::traces {
namespace {

using Dims = std::vector<double>;
using Kernels = std::vector<Kernel>;

constexpr int kAbsent = -1;

// The right operand follows the left one.
struct ProductForm {
  std::string_view name;
  int left = 0;
  int offsets = kAbsent;  // at which a grouped product's groups end
};
constexpr std::array<ProductForm, 11> kProductForms = {{{"aten::mm"},
                                                        {"aten::bmm"},
                                                        {"aten::addmm", 1},
                                                        {"aten::addmm_", 1},
                                                        {"aten::_addmm_activation", 1},
                                                        {"aten::baddbmm", 1},
                                                        {"aten::_scaled_mm"},
                                                        {"aten::_scaled_mm_v2"},
                                                        {"aten::_grouped_mm", 0, 2},
                                                        {"aten::_scaled_grouped_mm", 0, 4},
                                                        {"aten::_scaled_grouped_mm_v2", 0, 8}}};

// The key and the value follow the query, which in a backward pass follows the output's gradient.
struct AttentionForm {
  std::string_view name;
  AttentionKernel kernel = AttentionKernel::cudnn;
  bool backward = false;
  int is_causal = 0;
  int bias = kAbsent;
};
constexpr std::array<AttentionForm, 6> kAttentionForms = {
    {{"aten::_scaled_dot_product_cudnn_attention", AttentionKernel::cudnn, false, 6, 3},
     {"aten::_scaled_dot_product_cudnn_attention_backward", AttentionKernel::cudnn, true, 14, 8},
     {"aten::_scaled_dot_product_flash_attention", AttentionKernel::flash2, false, 4},
     {"aten::_scaled_dot_product_flash_attention_backward", AttentionKernel::flash2, true, 11},
     {"aten::_scaled_dot_product_efficient_attention", AttentionKernel::flash1, false, 6, 3},
     {"aten::_scaled_dot_product_efficient_attention_backward", AttentionKernel::flash1, true, 11, 4}}};

constexpr std::string_view kConvolution = "aten::convolution";
constexpr std::string_view kConvolutionBackward = "aten::convolution_backward";

// Attention has two products forward, and five backward.
constexpr double kBackwardPasses = 2.5;

template <class Forms>
const auto* form_named(const Forms& forms, std::string_view name) {
  const auto found = std::ranges::find(forms, name, &Forms::value_type::name);
  return found == forms.end() ? nullptr : &*found;
}

Argument argument_at(const Operator& call, int place) {
  return place >= 0 && place < std::ssize(call.arguments) ? call.arguments[place] : Argument();
}

// Of a list that may give one value for all its dimensions.
double value_at(const Argument& argument, std::size_t index, double otherwise) {
  return argument.values.empty() ? otherwise : argument.values[std::min(index, argument.values.size() - 1)];
}

double product_of(const Dims& dims, std::size_t first) {
  return std::accumulate(dims.begin() + first, dims.end(), 1.0, std::multiplies<>());
}

std::optional<Precision> precision_of(const Argument& operand, bool allows_tf32) {
  std::string type;
  for (const unsigned char letter : operand.type) type += static_cast<char>(std::tolower(letter));
  const auto has = [&](std::string_view part) { return type.find(part) != std::string::npos; };
  if (has("complex") || has("float64") || has("float4")) return std::nullopt;
  if (has("bfloat16")) return Precision::bf16;
  if (has("half") || has("float16")) return Precision::fp16;
  if (has("float8")) return Precision::fp8;
  if (has("float")) return allows_tf32 ? Precision::tf32 : Precision::fp32;
  return std::nullopt;
}

Gemm gemm_of(double m, double n, double k, Precision precision, double batch) {
  return {m, n, k, precision, batch, std::max(2.0, operand_bytes(precision))};
}

// The groups of a grouped product are taken to be of one size.
Kernels product_kernels(const Operator& call, const ProductForm& form) {
  const Argument left = argument_at(call, form.left);
  const Dims right = argument_at(call, form.left + 1).dims;
  const std::optional<Precision> precision = precision_of(left, call.allows_tf32);
  if (!precision || left.dims.size() < 2 || right.size() < 2) return {};
  Gemm gemm = gemm_of(left.dims.end()[-2], right.back(), left.dims.back(), *precision, 1);
  const Dims offsets = argument_at(call, form.offsets).dims;
  if (left.dims.size() > 2) gemm.batch = left.dims[0];
  if (offsets.empty()) return {gemm};
  gemm.batch = offsets[0];
  double& grouped = right.size() > 2 ? gemm.m : left.dims.size() > 2 ? gemm.n : gemm.k;
  grouped /= gemm.batch;
  return {gemm};
}

// cuDNN runs it as a product of the windows by the filters, without writing the windows out.
Kernels convolution_kernels(const Operator& call) {
  const bool backward = call.name == kConvolutionBackward;
  const int first = backward ? 1 : 0;
  const Argument input = argument_at(call, first);
  const Dims weight = argument_at(call, first + 1).dims;
  const Argument stride = argument_at(call, first + 3);
  const Argument padding = argument_at(call, first + 4);
  const Argument dilation = argument_at(call, first + 5);
  const bool transposed = value_at(argument_at(call, first + 6), 0, 0) != 0;
  const double groups = value_at(argument_at(call, first + 8), 0, 1);
  const std::optional<Precision> precision = precision_of(input, call.allows_tf32);
  if (!precision || weight.size() < 3 || input.dims.size() != weight.size()) return {};
  // With one channel to a group there is nothing for tensor cores to do.
  if (groups > 1 && weight[1] == 1) return {};

  double windows = input.dims[0];
  for (std::size_t side = 0; side + 2 < weight.size(); ++side) {
    const double padded = input.dims[side + 2] + 2 * value_at(padding, side, 0);
    const double reach = value_at(dilation, side, 1) * (weight[side + 2] - 1) + 1;
    windows *= transposed ? input.dims[side + 2] : std::floor((padded - reach) / value_at(stride, side, 1)) + 1;
  }
  const double filters = weight[0] / groups;
  const double window = product_of(weight, 1);
  if (!backward) return {gemm_of(windows, filters, window, *precision, groups)};
  const Argument wanted = argument_at(call, 10);
  Kernels kernels;
  if (value_at(wanted, 0, 1) != 0) kernels.emplace_back(gemm_of(windows, window, filters, *precision, groups));
  if (value_at(wanted, 1, 1) != 0) kernels.emplace_back(gemm_of(filters, window, windows, *precision, groups));
  return kernels;
}

// Tensors are batch x heads x sequence x width.
Kernels attention_kernels(const Operator& call, const AttentionForm& form) {
  const int first = form.backward ? 1 : 0;
  const Argument query = argument_at(call, first);
  const Dims value = argument_at(call, first + 2).dims;
  const std::optional<Precision> precision = precision_of(query, false);
  if (!precision || query.dims.size() != 4 || value.size() != 4) return {};
  const FusedAttention attention = {.batch = query.dims[0],
                                    .seq_len = query.dims[2],
                                    .heads = query.dims[1],
                                    .kv_heads = value[1],
                                    .head_dim = (query.dims[3] + value[3]) / 2,
                                    .kernel = form.kernel,
                                    .backward = form.backward,
                                    .causal = value_at(argument_at(call, form.is_causal), 0, 0) != 0,
                                    .keys = value[2],
                                    .precision = *precision};
  if (argument_at(call, form.bias).dims.empty()) return {attention};
  // Every head reads the whole of a mask.
  const double scores = attention.batch * attention.heads * attention.seq_len * attention.keys;
  const double passes = form.backward ? kBackwardPasses : 1;
  return {attention, MemoryBound{sim::Bytes(passes * scores * operand_bytes(*precision)), 0}};
}

// A damaged file may have any numbers for shapes.
bool is_plausible(const Kernel& kernel) {
  constexpr double kMostFlops = 1e18;
  const Flops flops = flops_of(kernel);
  return std::holds_alternative<MemoryBound>(kernel) ||
         (flops.gemm + flops.attention >= 1 && flops.gemm + flops.attention < kMostFlops);
}

}  // namespace

bool has_arithmetic(std::string_view name) {
  return form_named(kProductForms, name) != nullptr || form_named(kAttentionForms, name) != nullptr ||
         name == kConvolution || name == kConvolutionBackward;
}

std::vector<Kernel> arithmetic_of(const Operator& call) {
  for (const Argument& argument : call.arguments) {
    if (std::ranges::any_of(argument.dims, [](double size) { return size < 0; })) return {};
  }
  Kernels kernels;
  if (const ProductForm* form = form_named(kProductForms, call.name)) kernels = product_kernels(call, *form);
  if (const AttentionForm* form = form_named(kAttentionForms, call.name)) kernels = attention_kernels(call, *form);
  if (call.name == kConvolution || call.name == kConvolutionBackward) kernels = convolution_kernels(call);
  return std::ranges::all_of(kernels, is_plausible) ? kernels : Kernels();
}

std::vector<Kernel> kernels_of(const Operator& call) {
  Kernels kernels = arithmetic_of(call);
  if (kernels.empty()) kernels.emplace_back(MemoryBound{call.traffic});
  return kernels;
}

Flops flops_of(const Kernel& kernel) {
  if (const auto* gemm = std::get_if<Gemm>(&kernel)) return {.gemm = 2 * gemm->batch * gemm->m * gemm->n * gemm->k};
  const auto* attention = std::get_if<FusedAttention>(&kernel);
  if (attention == nullptr) return {};
  const double keys = attention->causal ? attention->seq_len / 2 : attention->keys;
  const double scores = attention->batch * attention->heads * attention->seq_len * keys;
  return {.attention = 4 * scores * attention->head_dim * (attention->backward ? kBackwardPasses : 1)};
}

}  // namespace hopcast::traces
