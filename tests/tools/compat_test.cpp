// The adapters of tools/compat/, against what the release gave.
#include "hopcast/tools/compat/layer_kernels.hpp"
#include "hopcast/tools/compat/served_sizes.hpp"
#include "hopcast/tools/compat/sublayers.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::traces {
namespace {

double gemm_products(const Kernels& kernels) {
  double products = 0;
  for (const Kernel& kernel : kernels) {
    if (const auto* gemm = std::get_if<Gemm>(&kernel)) products += gemm->batch * gemm->m * gemm->n * gemm->k;
  }
  return products;
}

std::vector<std::string> op_names(const Block& block) {
  std::vector<std::string> names;
  for (const Op& op : block.ops) {
    const auto* compute = std::get_if<Compute>(&op.action);
    names.push_back(compute != nullptr ? std::to_string(gemm_products(compute->kernels)) : op.name);
  }
  return names;
}

TEST_CASE("A released program still gets a rank's share of a model") {
  const Shard llama = shard_of(read_model(model_presets().object("llama-3.1-70b")), 16);
  CHECK(std::vector{llama.heads, llama.kv_heads, llama.qkv, llama.context, llama.ffn, llama.vocab} ==
        std::vector<double>{4, 1, 6 * 128, 4 * 128, 1792, 8064});
  CHECK(llama.dense_layer == std::vector<double>{8192 * 769, 512 * 8192, 8192 * 3585, 1792 * 8192});

  const Model deepseek = read_model(model_presets().object("deepseek-v3"));
  const Shard latent = shard_of(deepseek, 2);
  CHECK(latent.latent == 1536 + 512 + 64);
  REQUIRE(latent.to_heads.size() == 2);
  CHECK(latent.to_heads[1].out == 64 * 256);
  CHECK(keys_per_query(deepseek, 4096) == 2048);
  CHECK(kv_bytes(deepseek, {.tp = 2}).count() == 2 * 576);
  CHECK(served_bytes(deepseek, {}, kRouted) == 1);

  const ExchangeSpec exchange;
  const LayerKernels layer = {deepseek, exchange};
  CHECK(gemm_products(layer.route(10)) == 10.0 * 7168 * 256);
  CHECK(gemm_products(layer.experts({80, 4})) == 80.0 * 3 * 7168 * 2048);
  CHECK(gemm_products(layer.attention_output(10)) == 10.0 * 128 * 128 * 7168);
  CHECK(std::get<MemoryBound>(layer.pack(10, 80).at(0)).traffic.count() == (10 + 80) * 2 * 7168);
}

TEST_CASE("A released program still writes a layer from its sublayers") {
  const Model model = read_model(model_presets().object("deepseek-v2-lite"));
  const Job job = read_job(testing::object(R"("seq_len": 1024, "global_batch": 8, "tp": 2, "ep": 4)"));
  TraceBuilder trace(job, 8);
  const PartContext context = {model, job, trace};

  Sublayers experts("layer", context, PassKind::forward, false);
  experts.attention_forward();
  experts.route_forward();
  experts.exchange(kDispatch, false);
  experts.experts_forward();
  experts.exchange(kCombine, false);
  experts.sum();
  CHECK(op_names(experts.out().take()) == op_names(part_block(context, {PartKind::sparse_layer}, PassKind::forward)));

  Sublayers dense("layer", context, PassKind::backward, false);
  dense.residual(true);
  dense.mlp_backward(context.shard.ffn);
  dense.norm(true);
  dense.attention_backward();
  CHECK(op_names(dense.out().take()) == op_names(part_block(context, {PartKind::dense_layer}, PassKind::backward)));
}

}  // namespace
}  // namespace hopcast::traces
