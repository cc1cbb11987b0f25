#include "hopcast/tools/render/strategy.hpp"

#include <cctype>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::tools {

std::string strategy_name(const traces::Job& job, int gpus) {
  std::string name = fmt::format("tp{}", job.tp);
  if (job.cp > 1) name += fmt::format(" cp{}{}", job.cp, std::array{"", "a", "g"}[static_cast<int>(job.cp_mode)]);
  name += fmt::format(" pp{}", job.pp);
  if (job.virtual_stages > 1) name += fmt::format("x{}", job.virtual_stages);
  if (job.pp > 1 && job.schedule != traces::Schedule::one_f_one_b && job.schedule != traces::Schedule::interleaved)
    name += fmt::format(" {}", name_of(job.schedule));
  name += fmt::format(" dp{}", job.dp(gpus));
  if (job.ep > 1) name += fmt::format(" ep{}{}", job.ep, job.pairs_passes() ? "o" : job.expert_waves > 1 ? "w" : "");
  if (job.ep > 1 && job.exchange.backend != traces::Backend::all_to_all)
    name +=
        fmt::format(" {}", job.exchange.backend == traces::Backend::deepep_low_latency ? "deepep-ll"
                                                                                       : name_of(job.exchange.backend));
  if (job.expert_tp > 1) name += fmt::format(" etp{}", job.expert_tp);
  name += fmt::format(" mb{}{}", job.micro_batch, job.splits_sequence() ? " sp" : "");
  if (job.zero > 0 && (job.replicas(gpus) > 1 || (job.ep > 1 && job.replicas(gpus, traces::kRouted) > 1)))
    name += fmt::format(" z{}", job.zero);
  if (const int group = job.options.sharding.group; job.zero > 0 && group > 0 && group < job.replicas(gpus))
    name += fmt::format(" sg{}", group);
  const bool is_lossy = job.options.sync.compression != traces::Compression::none || job.routing->capacity_factor > 0;
  name += std::array{"", " sr", " fr", " pr"}[static_cast<int>(job.recompute)];
  const traces::Software& software = job.options.software;
  if (recomputes_some_layers(job)) name += fmt::format("{:.0f}%", 100 * software.recompute_share);
  if (software.compile) name += " tc";
  if (software.cuda_graphs != traces::CudaGraphs::none) name += " cg";
  return name + (is_lossy ? " lossy" : "");
}

std::string strategy_legend(const std::string& shown, std::string_view more) {
  // Each number becomes one N.
  std::string shape;
  for (const char letter : shown + " ") {
    if (std::isdigit(static_cast<unsigned char>(letter)) == 0) {
      shape += std::ispunct(static_cast<unsigned char>(letter)) != 0 || letter == '\n' ? ' ' : letter;
    } else if (!shape.ends_with('N')) {
      shape += 'N';
    }
  }
  std::string text =
      "tp, pp, dp: the degrees of tensor, pipeline and data parallelism. mb: sequences in a micro-batch.";
  const std::vector<std::pair<std::string_view, std::string_view>> terms = {
      {" cpN", "cp: context parallelism."},
      {" epN", "ep: expert parallelism."},
      {"ppNx", "ppAxB: A stages of B interleaved chunks."},
      {"cpNa", "cpNa: by all-to-all, not a ring."},
      {"cpNg", "cpNg: by all-gather, not a ring."},
      {"epNo", "epNo: overlapped with another micro-batch."},
      {"epNw", "epNw: in waves of experts."},
      {"deepep ll", "deepep-ll: DeepEP's low-latency kernels."},
      {" etpN", "etp: tensor parallelism within an expert."},
      {" sp ", "sp: sequence parallel."},
      {" zN", "zN: ZeRO stage N."},
      {" sgN", "sgN: sharded over groups of N replicas."},
      {" lossy", "lossy: 8-bit gradients or dropped tokens."},
      {" sr ", "sr: selective recomputation."},
      {" fr ", "fr: full recomputation."},
      {" frN", "frN%: N% of the layers recomputed."},
      {" pr ", "pr: recomputation per op."},
      {" tc ", "tc: torch.compile."},
      {" cg ", "cg: CUDA graphs."}};
  for (const auto& [mark, meaning] : terms) {
    if (shape.find(mark) != std::string::npos) text += fmt::format(" {}", meaning);
  }
  return paragraph(text) + (more.empty() ? "" : paragraph(more));
}

}  // namespace hopcast::tools
