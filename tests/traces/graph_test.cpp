// What is derived from a layer's graph, against counts made another way.
#include <fmt/core.h>

#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/graph/lifetimes.hpp"
#include "hopcast/traces/job/job_check.hpp"
#include "hopcast/traces/lowering/graph_writer.hpp"
#include "hopcast/traces/lowering/layers.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::traces {
namespace {

using testing::near;

Model small_model(const std::string& members) {
  return read_model(testing::object(members).over(
      testing::object(R"("layers": 1, "hidden": 1024, "ffn_hidden": 4096, "heads": 8, "vocab": 1024)")));
}

Job one_sequence(const std::string& members) {
  return read_job(testing::object(R"("seq_len": 512, "global_batch": 1, )" + members));
}

// Position by position, and key by key.
double keys_counted(const KeySpan& span, int first, int end) {
  double keys = 0;
  for (int position = first; position < end; ++position) {
    const double earlier = position + 0.5;
    const double nearby = span.is_chunk ? std::fmod(earlier, span.window) : std::min<double>(earlier, span.window);
    const double distant = span.reaches_far() ? earlier / span.compression : 0;
    keys += nearby + (span.top_k > 0 ? std::min<double>(distant, span.top_k) : distant);
  }
  return keys / (end - first);
}

TEST_CASE("The keys that a query meets are those counted one position at a time") {
  const std::vector<KeySpan> spans = {{},
                                      {.window = 100},
                                      {.window = 300, .is_chunk = true},
                                      {.top_k = 200},
                                      {.window = 64, .compression = 4, .top_k = 50}};
  for (const KeySpan& span : spans) {
    for (const auto& [first, end] : {std::pair(0, 40), {0, 1000}, {250, 700}})
      CHECK(mean_keys(span, {1, 1.0 * end - first, 1.0 * first}) == near(keys_counted(span, first, end)));
  }
}

TEST_CASE("A batch of mixed lengths has one GEMM for all its tokens, and attention for each length") {
  const Model model = small_model(R"("kv_heads": 2)");
  const Job job = one_sequence(R"("phase": "prefill")");
  // Two prompts, the second chunk of another, and 30 requests that decode.
  const Batch batch = {{{2, 100}, {1, 256, 256}, {30, 1, 4000}}};
  const ShardedModel sharded(model, job, batch);
  double weight_flops = 0;
  double prompt_pairs = 0;
  double decoded_pairs = 0;
  for (const Kernel& kernel : kernels_of(sharded.graph({PartKind::dense_layer}), {}, job, batch)) {
    if (const auto* attention = std::get_if<FusedAttention>(&kernel))
      prompt_pairs += attention->batch * attention->seq_len * attention->seq_len / 2;
    const auto* gemm = std::get_if<Gemm>(&kernel);
    if (gemm != nullptr && gemm->batch > 1) decoded_pairs += gemm->batch * gemm->m * gemm->n / model.heads;
    if (gemm == nullptr || gemm->batch > 1) continue;
    CHECK(gemm->m == 486);
    weight_flops += 2 * gemm->m * gemm->n * gemm->k;
  }
  CHECK(weight_flops == near(2.0 * 486 * 1024 * (1024 + 2 * 256 + 1024 + 3 * 4096)));
  CHECK(prompt_pairs == near(2 * 100 * 50 + 256 * (256 + 128)));
  CHECK(decoded_pairs == near(30 * 4000));
  CHECK(sharded.graph({PartKind::loss}).rows[Rows::predicted] == 33);
}

TEST_CASE("Tensors' lifetimes give the peaks worked by hand") {
  const Model model = small_model("");
  const auto graph_for = [&](const std::string& keys) {
    const Job job = one_sequence(keys);
    return sharded_layer(model, {}, job, batch_of(job), {});
  };
  // In 16-bit tensors of the stream's size, of which the MLP's are four.
  constexpr double kStream = 2.0 * 512 * 1024;
  constexpr double kStatistics = 4.0 * 512 * 8;
  // Each norm's input and output, queries, keys, values and their result; then the gate, the values and their product.
  const TrainingMemory plain = training_memory(graph_for(R"("recompute": "none")"), true);
  CHECK(plain.kept.count() == near((4 + 4 + 3 * 4) * kStream + kStatistics));
  // At the activation the product is gone. The stream, the product, the gate and the values have gradients.
  CHECK(plain.working.count() == near((-4 + 1 + 3 * 4) * kStream));
  const TrainingMemory full = training_memory(graph_for(R"("recompute": "full")"), true);
  CHECK(full.kept.count() == near(kStream));
  CHECK((full.kept + full.working).count() == near((plain.kept + plain.working).count()));
  // Inference holds the stream, the gate, the values and their product.
  CHECK(inference_memory(graph_for(R"("phase": "prefill")")).count() == near((1 + 3 * 4) * kStream));
}

TEST_CASE("Whatever the mixer, the ranks' matrices add up to the model's, and each is multiplied three times") {
  const std::string shapes = R"("sliding_window": 64, "q_lora_rank": 256, "index_heads": 2, "index_head_dim": 32,
      "index_top_k": 16, "linear_heads": 16, "linear_value_dim": 64, "linear_key_heads": 8, "attention_gate": "element")";
  for (const std::string_view mixer : kMixerNames) {
    CAPTURE(mixer);
    const Model model = small_model(fmt::format(R"({}, "mixers": "{}")", shapes, mixer));
    const auto count_matrices = [&](int tp) {
      const Job job = one_sequence(fmt::format(R"("tp": {}, "overlap_tp": false)", tp));
      TraceBuilder trace(job, tp);
      const ShardedModel sharded(model, job);
      double products = 0;
      for (const PassKind kind : {PassKind::forward, PassKind::inputs, PassKind::weights}) {
        for (const Op& op : part_block(sharded, trace, {PartKind::dense_layer}, kind).ops) {
          const auto* compute = std::get_if<Compute>(&op.action);
          for (const Kernel& kernel : compute != nullptr ? compute->kernels : std::vector<Kernel>()) {
            // The products within a mixer have a batch, or scores for their output.
            const auto* gemm = std::get_if<Gemm>(&kernel);
            const bool is_indexer =
                gemm != nullptr && gemm->m == 512 * model.indexer.heads && gemm->k == model.indexer.head_dim;
            if (gemm != nullptr && gemm->batch == 1 && !is_indexer) products += gemm->m * gemm->n * gemm->k;
          }
        }
      }
      return products * tp / 3 / 512;
    };
    // Less the two tables. The norms and the decay rates are the rest.
    CHECK(count_matrices(1) == near(parameter_count(model) - 2.0 * 1024 * 1024, 0.005));
    CHECK(count_matrices(4) == near(count_matrices(1)));
  }
}

TEST_CASE("Round a ring, keys go only as far as a window reaches, and attention does the same work in all") {
  struct RingWork {
    double sent = 0;   // bytes
    double pairs = 0;  // of a query and a key, but for a constant
  };
  const auto totals = [](int window, int cp) {
    const Job job = one_sequence(fmt::format(R"("cp": {})", cp));
    const Model model = small_model(fmt::format(R"("sliding_window": {})", window));
    TraceBuilder trace(job, cp);
    RingWork sums;
    for (const Op& op : part_block(ShardedModel(model, job), trace, {PartKind::dense_layer}, PassKind::forward).ops) {
      if (const auto* shift = std::get_if<Collective>(&op.action)) sums.sent += shift->bytes.count();
      const auto* compute = std::get_if<Compute>(&op.action);
      for (const Kernel& kernel : compute != nullptr ? compute->kernels : std::vector<Kernel>()) {
        if (const auto* core = std::get_if<FusedAttention>(&kernel))
          sums.pairs += cp * core->batch * core->seq_len * core->seq_len;
      }
    }
    return sums;
  };
  // Each of 8 ranks has two runs of 32 tokens. Without a window, all their keys go to 7 other ranks.
  const double of_one_rank = totals(0, 8).sent / 7;
  for (const auto& [window, ranks_worth] : {std::pair(8, 0.25), {32, 1.0}, {64, 2.0}, {400, 7.0}}) {
    CAPTURE(window);
    CHECK(totals(window, 8).sent == near(ranks_worth * of_one_rank));
    CHECK(totals(window, 8).pairs == near(totals(window, 1).pairs));
  }
}

TEST_CASE("Context parallelism must divide a recurrent layer's heads, even round a ring") {
  const Model model = small_model(R"("mixers": "delta attention", "linear_heads": 4, "linear_value_dim": 64)");
  CHECK(!broken_rule(model, one_sequence(R"("cp": 4)"), 4));
  CHECK(broken_rule(model, one_sequence(R"("cp": 8)"), 8) == Rule::cp_divides_heads);
}

}  // namespace
}  // namespace hopcast::traces
