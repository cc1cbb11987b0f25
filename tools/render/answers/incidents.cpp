#include "hopcast/tools/render/answers/incidents.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

void add_incident_table(Answer& answer, const IncidentCost& cost) {
  Json list = Json::array();
  std::vector<Row> rows = {{"Incident", "speed", "starts at", "lasts", "repeats"}};
  for (const topology::Incident& incident : cost.incidents) {
    const bool repeats = incident.times > 1;
    list.push_back({{incident.gpu ? "gpu" : "link", incident.subject},
                    {"speed", incident.speed},
                    {"start_s", incident.start.seconds()},
                    {"for_s", incident.length ? Json(incident.length->seconds()) : Json()},
                    {"every_s", repeats ? Json(incident.period.seconds()) : Json()},
                    {"times", incident.times}});
    rows.push_back(
        {input::printable(incident.subject), percent(incident.speed), to_string(incident.start),
         incident.length ? to_string(*incident.length) : "to the end",
         repeats ? fmt::format("{} times, every {}", grouped(incident.times), to_string(incident.period)) : "no"});
  }
  answer.json["incidents"] = {{"list", list},
                              {"without_s", cost.without.seconds()},
                              {"with_s", cost.with.seconds()},
                              {"cost_s", (cost.with - cost.without).seconds()}};
  answer.text += "\n" + table("<>>><", rows) + "\n";
}

// "which is 1.20 s (12.3%) longer"
std::string added_by(const IncidentCost& cost) {
  constexpr double kRounding = 1e-6;
  if (cost.with <= cost.without * (1 + kRounding)) return "which is no longer";
  return fmt::format("which is {} ({}) longer", to_string(cost.with - cost.without),
                     percent(cost.with / cost.without - 1));
}

const char* the_incidents(const IncidentCost& cost) {
  return cost.incidents.size() > 1 ? "the incidents" : "the incident";
}

}  // namespace

void add_step_incidents(Answer& answer, const IncidentCost& cost) {
  add_incident_table(answer, cost);
  const bool goes_on = std::ranges::any_of(cost.incidents, [&](const topology::Incident& incident) {
    return incident.start < cost.with && (!incident.end() || incident.end() > cost.with);
  });
  answer.text +=
      paragraph(fmt::format("The figures above are of the usual step. With {} the step takes {}, {} than without.{}",
                            the_incidents(cost), to_string(cost.with), added_by(cost),
                            goes_on ? " An incident outlasts this step, so later steps meet it too." : ""));
}

void add_flow_incidents(Answer& answer, const IncidentCost& cost, std::size_t delayed_flows) {
  add_incident_table(answer, cost);
  answer.json["incidents"]["delayed_flows"] = delayed_flows;
  answer.text +=
      paragraph(fmt::format("The figures above are with {}. The flows take {}, {} than without, and {} over 1% later.",
                            the_incidents(cost), to_string(cost.with), added_by(cost),
                            counted(delayed_flows, "flow") + (delayed_flows == 1 ? " finishes" : " finish")));
}

}  // namespace hopcast::tools
