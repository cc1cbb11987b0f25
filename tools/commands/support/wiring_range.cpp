#include "hopcast/tools/commands/support/wiring_range.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/replacement.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/wirings.hpp"

namespace hopcast::tools {

void add_wiring_range(Answer& answer, const topology::Cluster& cluster, std::string_view subject, sim::Duration time,
                      const std::function<sim::Duration(const topology::Cluster&)>& time_on) {
  constexpr double kLeastSpread = 1.1;
  struct Timed {
    sim::Duration time;
    std::string setting;  // empty for the wiring that the answer assumes
  };
  std::vector<Timed> times = {{time}};
  for (const topology::LikelyWiring& wiring : other_wirings(cluster)) {
    try {
      times.push_back({time_on(wiring.cluster), wiring.key + "=" + wiring.value});
    } catch (const input::WriteInterrupted&) {
      throw;
    } catch (const input::Error&) {
      // What was asked cannot run on this wiring, so the user's machine does not have it.
    }
  }
  const Timed& best = *std::ranges::min_element(times, {}, &Timed::time);
  const Timed& worst = *std::ranges::max_element(times, {}, &Timed::time);
  if (worst.time < best.time * kLeastSpread) return;

  Json others = Json::object();
  for (const Timed& each : times) {
    if (!each.setting.empty()) others[each.setting] = each.time.seconds();
  }
  answer.json["wiring"] = {{"range_s", {best.time.seconds(), worst.time.seconds()}}, {"others_s", others}};
  const auto described = [](const Timed& each) {
    return fmt::format("{} ({})", to_string(each.time), each.setting.empty() ? "as assumed" : "with " + each.setting);
  };
  answer.text +=
      "\n" +
      paragraph(fmt::format(
          "The PCIe wiring is assumed, and it matters. {} takes from {} to {} on the usual wirings. To settle it, run "
          "`hopcast topology --output machine.json` on the machine, and give that file to --cluster.",
          subject, described(best), described(worst)));
}

}  // namespace hopcast::tools
