#include <map>

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/commands/support/wiring_range.hpp"
#include "hopcast/tools/render/answers/copy.hpp"

namespace hopcast::tools {
namespace {

using cost_models::CopyRequest;
using cost_models::CopyResult;

// Over the sizes that halving and doubling this one leads to.
std::map<sim::Bytes, sim::Duration> times_by_size(const cost_models::Machine& machine, CopyRequest copy) {
  const sim::Bytes most = std::max(copy.size, sim::gibibytes(1));
  while (copy.size >= sim::kibibytes(2)) copy.size = copy.size / 2;
  std::map<sim::Bytes, sim::Duration> times;
  for (; copy.size > sim::Bytes() && copy.size <= most; copy.size = copy.size * 2)
    times[copy.size] = simulate_copy(machine, copy).time;
  return times;
}

Examined examine_copy(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const CopyRequest copy = cost_models::read_copy_request(request.flags, cluster.gpu_count());
  const CopyResult result = simulate_copy(machine, copy);

  Answer answer = copy_answer(machine, copy, result, request.flags.text("from"), request.flags.text("to"));
  // In chunks, a larger copy could be past the limit of pieces.
  if (copy.chunk == sim::Bytes() && !request.flags.flag("json", false))
    answer.text += rate_plot(times_by_size(machine, copy), copy.size);
  constexpr double kMostQuickChunks = 4096;
  const bool is_quick =
      copy.size <= sim::gibibytes(4) && (copy.chunk == sim::Bytes() || copy.size / copy.chunk <= kMostQuickChunks);
  if (is_quick && !request.is_trial) {
    add_wiring_range(answer, cluster, "The copy", result.time, [&](const topology::Cluster& other) {
      return simulate_copy({other, profile}, copy).time;
    });
  }
  const Json keys = {result.route.name, copy.engine,   copy.duplex,           copy.chunk.count(),
                     copy.streams,      copy.pageable, copy.store_and_forward};
  return {
      std::move(answer), {cluster, std::nullopt, keys}, copy_effects(request.flags, machine, copy, result), is_quick};
}

Answer run_transfer(Request& request) { return answer_and_warn(request, examine_copy); }

}  // namespace

Command transfer_command() {
  return {.name = "transfer",
          .summary = "Predict one copy, and show its route and what limits it",
          .examples = {"--cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 256MiB",
                       "--cluster dgx-h100 --from host --to gpu0 --size 64MiB --chunk 64KiB",
                       "--cluster dgx-h100:2 --from gpu0 --to gpu9 --size 1GB --path pxn"},
          .flags = {{"from", "END", "gpuN or host"},
                    {"to", "END", "gpuN or host"},
                    {"size", "SIZE", "Such as 4096, 64KiB or 1MB"},
                    {"path", "NAME", "auto (P2P if there is any), p2p, host-bounce or pxn"},
                    {"engine", "NAME", "copy (a copy engine) or kernel"},
                    {"duplex", "BOOL", "The same size the other way, at once"},
                    {"chunk", "SIZE", "Issue a copy for each chunk of this size"},
                    {"streams", "N", "Deal the chunks out to this many streams (1)"},
                    {"pageable", "BOOL", "The host memory is not pinned"},
                    {"store_and_forward", "BOOL", "A bounced chunk goes up whole before it comes down"}},
          .run = run_transfer};
}

}  // namespace hopcast::tools
