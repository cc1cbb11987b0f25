#include <fmt/core.h>

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/leaving_out.hpp"
#include "hopcast/tools/report/terminal_plot.hpp"

namespace hopcast::tools {
namespace {

using cost_models::CopyRequest;
using cost_models::CopyResult;

// In the direction of --from to --to.
void add_hops(Answer& answer, const cost_models::Machine& machine, const CopyRequest& copy, const CopyResult& result) {
  std::vector<Row> rows = {{"Hop", "line rate", "payload", "on the wire", "efficiency", "busy"}};
  for (const cost_models::Leg& leg : result.route.legs) {
    for (const cost_models::Load& load : leg.path.loads) {
      if (load.payload == 0) continue;
      const sim::Bandwidth rate = machine.cluster().wire(load.resource).rate;
      const double busy =
          std::ranges::find(result.loads, load.resource, &cost_models::ResourceLoad::resource)->utilisation;
      const sim::Bytes wire = copy.size * load.per_byte;
      answer.json["hops"].push_back({{"link", machine.name(load.resource)},
                                     {"gb_s", rate.gigabytes_per_second()},
                                     {"payload_bytes", copy.size.count()},
                                     {"wire_bytes", wire.count()},
                                     {"utilisation", busy}});
      rows.push_back({input::printable(machine.name(load.resource)), to_string(rate), to_string(copy.size),
                      to_string(wire), percent(1 / load.per_byte), percent(busy)});
    }
  }
  answer.text += table("<>>>>>", rows);
}

// Over the sizes that halving and doubling this one leads to.
std::string rate_plot(const cost_models::Machine& machine, CopyRequest copy) {
  const sim::Bytes asked = copy.size;
  const sim::Bytes most = std::max(asked, sim::gibibytes(1));
  Curve curve = {"Rate against size on this path; * is this copy", {}, [](double rate) {
                   return fmt::format("{:.1f} GB/s", rate);
                 }};
  while (copy.size >= sim::kibibytes(2)) copy.size = copy.size / 2;
  for (; copy.size > sim::Bytes() && copy.size <= most; copy.size = copy.size * 2) {
    if (copy.size == asked) curve.marked = curve.points.size();
    curve.points.push_back(
        {to_string(copy.size), (copy.size / simulate_copy(machine, copy).time).gigabytes_per_second()});
  }
  return terminal_plot(curve);
}

Examined examine_copy(Request& request) {
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Machine machine(cluster, profile);
  const CopyRequest copy = cost_models::read_copy_request(request.flags, cluster.gpu_count());
  const CopyResult result = simulate_copy(machine, copy);

  const cost_models::CopyRoute& route = result.route;
  const sim::Bandwidth rate = copy.size / result.time;
  const std::string manner = route.legs.size() < 2    ? ""
                             : copy.store_and_forward ? ", store and forward"
                                                      : ", pipelined";
  Answer answer = {{{"time_us", result.time.microseconds()},
                    {"gb_s", rate.gigabytes_per_second()},
                    {"path", route.name},
                    {"reason", route.reason},
                    {"limit", result.limit}},
                   cluster_line(cluster) + fmt::format("Path     {}{}{}\n\n", route.name, manner,
                                                       route.reason.empty() ? "" : ": " + route.reason)};
  answer.text += paragraph(fmt::format("{} from {} to {}{} takes {}: {}{}. It is limited by {} ({} of the time).",
                                       to_string(copy.size), request.flags.text("from"), request.flags.text("to"),
                                       copy.duplex ? " and back at once" : "", to_string(result.time), to_string(rate),
                                       copy.duplex ? " each way" : "", input::printable(result.limit),
                                       percent(result.limit_share))) +
                 "\n";
  add_hops(answer, machine, copy, result);
  // In chunks, a larger copy could be past the limit of pieces.
  if (copy.chunk == sim::Bytes() && !request.flags.flag("json", false)) answer.text += rate_plot(machine, copy);
  constexpr double kMostQuickChunks = 4096;
  const bool is_quick =
      copy.size <= sim::gibibytes(4) && (copy.chunk == sim::Bytes() || copy.size / copy.chunk <= kMostQuickChunks);
  const Json keys = {route.name,   copy.engine,   copy.duplex,           copy.chunk.count(),
                     copy.streams, copy.pageable, copy.store_and_forward};
  return {
      std::move(answer), {cluster, std::nullopt, keys}, copy_effects(request.flags, machine, copy, result), is_quick};
}

Answer run_transfer(Request& request) { return answer_and_warn(request, examine_copy); }

}  // namespace

Command transfer_command() {
  return {.name = "transfer",
          .summary = "Predict one copy, and show its route and what limits it",
          .examples = {"--cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 256MiB",
                       "--cluster dgx-h100 --from host --to gpu0 --size 64MiB --chunk 64KiB --streams 2",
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
