#include "hopcast/tools/render/answers/copy.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/terminal_plot.hpp"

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
  answer.text += table("<>>>>>", rows) +
                 paragraph(fmt::format("{} busy: the share of the copy's time that it is in use.", kWireLegend));
}

}  // namespace

Answer copy_answer(const cost_models::Machine& machine, const cost_models::CopyRequest& copy,
                   const cost_models::CopyResult& result, const std::string& from, const std::string& to) {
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
                   cluster_line(machine.cluster()) + fmt::format("Path     {}{}{}\n\n", route.name, manner,
                                                                 route.reason.empty() ? "" : ": " + route.reason)};
  answer.text += paragraph(fmt::format("{} from {} to {}{} takes {}: {}{}. It is limited by {} ({} of the time).",
                                       to_string(copy.size), from, to, copy.duplex ? " and back at once" : "",
                                       to_string(result.time), to_string(rate), copy.duplex ? " each way" : "",
                                       input::printable(result.limit), percent(result.limit_share))) +
                 "\n";
  add_hops(answer, machine, copy, result);
  return answer;
}

std::string rate_plot(const std::map<sim::Bytes, sim::Duration>& times, sim::Bytes marked) {
  Curve curve = {"Rate against size on this path; * is this copy", {}, [](double rate) {
                   return fmt::format("{:.1f} GB/s", rate);
                 }};
  for (const auto& [size, time] : times) {
    if (size == marked) curve.marked = curve.points.size();
    curve.points.push_back({to_string(size), (size / time).gigabytes_per_second()});
  }
  return terminal_plot(curve);
}

}  // namespace hopcast::tools
