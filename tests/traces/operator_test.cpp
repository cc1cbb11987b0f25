#include "hopcast/traces/operators/operator.hpp"

#include "hopcast/cost_models/kernels.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::traces {
namespace {

Argument bf16_tensor(std::vector<double> dims) { return {std::move(dims), "Tensor(bfloat16)"}; }
Argument with_values(std::vector<double> values) { return {.values = std::move(values)}; }

std::array<double, 4> sides_of(const Operator& call, std::size_t kernel = 0) {
  const Gemm gemm = std::get<Gemm>(arithmetic_of(call).at(kernel));
  return {gemm.batch, gemm.m, gemm.n, gemm.k};
}

TEST_CASE("Products, grouped products and convolutions become GEMMs of their shapes") {
  using Sides = std::array<double, 4>;
  CHECK(sides_of({"aten::addmm", {bf16_tensor({5}), bf16_tensor({3, 4}), bf16_tensor({4, 5})}}) == Sides{1, 3, 5, 4});
  CHECK(sides_of({"aten::bmm", {bf16_tensor({2, 3, 4}), bf16_tensor({2, 4, 5})}}) == Sides{2, 3, 5, 4});
  const Argument offsets = {{8}, "Tensor(int32)"};
  CHECK(sides_of({"aten::_grouped_mm", {bf16_tensor({80, 4}), bf16_tensor({8, 4, 5}), offsets}}) == Sides{8, 10, 5, 4});
  CHECK(sides_of({"aten::_grouped_mm", {bf16_tensor({4, 80}), bf16_tensor({80, 5}), offsets}}) == Sides{8, 4, 5, 10});
  // ResNet's first layer gives 112 x 112 windows of 3 x 7 x 7.
  const Operator stem = {
      "aten::convolution",
      {bf16_tensor({2, 3, 224, 224}), bf16_tensor({64, 3, 7, 7}), {}, with_values({2, 2}), with_values({3, 3})}};
  CHECK(sides_of(stem) == Sides{1, 2 * 112 * 112, 64, 147});
}

TEST_CASE("An operator that is not understood, or whose shapes make no sense, is priced by its bytes") {
  for (const Operator& call : {Operator{"aten::mul", {bf16_tensor({8})}}, Operator{"aten::mm", {bf16_tensor({8})}},
                               Operator{"aten::mm", {bf16_tensor({-3, -4}), bf16_tensor({4, 5})}},
                               Operator{"aten::mm", {bf16_tensor({1e9, 1e9}), bf16_tensor({1e9, 1e9})}},
                               Operator{"aten::mm", {{{3, 4}, "Tensor(float64)"}, {{4, 5}, "Tensor(float64)"}}}}) {
    CHECK(std::holds_alternative<MemoryBound>(kernels_of(call).at(0)));
  }
}

// The times are of PyTorch 2.11 on an H100.
TEST_CASE("Attention without a causal mask, and arithmetic in fp32, are priced as they ran") {
  const input::Object owner = input::Object::parse(R"({"gpu": "h100-sxm"})", "test");
  const topology::Gpu gpu = topology::read_gpu(topology::gpu_entry(owner, topology::gpu_catalogue()));
  const cost_models::KernelModel model(gpu, cost_models::Profile::defaults());
  const auto microseconds_of = [&](const Operator& call) {
    double sum = 0;
    for (const Kernel& kernel : kernels_of(call)) sum += model.time(kernel).microseconds();
    return sum;
  };
  const auto attention = [](const std::string& kernel, const std::string& type, const Argument& mask,
                            double is_causal) {
    const Argument heads = {{4, 32, 2048, 128}, type};
    return Operator{"aten::_scaled_dot_product_" + kernel + "_attention",
                    {heads, heads, heads, mask, {}, {}, with_values({is_causal})}};
  };
  // cuDNN ran half as fast again as the model has it at this length, so only the mask's effects are held.
  const double unmasked = microseconds_of(attention("cudnn", "c10::BFloat16", {}, 0));
  const double causal = microseconds_of(attention("cudnn", "c10::BFloat16", {}, 1));
  const double masked = microseconds_of(attention("cudnn", "c10::BFloat16", bf16_tensor({2048, 2048}), 0));
  CHECK(unmasked / causal == testing::near(417.0 / 257, 0.1));
  CHECK(masked - unmasked == testing::near(785 - 417, 0.1));
  CHECK(microseconds_of(attention("efficient", "float", {}, 0)) == testing::near(5747, 0.2));
  const Argument square = {{8192, 8192}, "float"};
  CHECK(microseconds_of({"aten::mm", {square, square}}) == testing::near(21'130, 0.1));
  CHECK(microseconds_of({.name = "aten::mm", .arguments = {square, square}, .allows_tf32 = true}) ==
        testing::near(3050, 0.15));
}

}  // namespace
}  // namespace hopcast::traces
