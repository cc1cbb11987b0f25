#include "hopcast/topology/incidents.hpp"

#include <algorithm>
#include <set>

#include "hopcast/topology/flaws.hpp"

namespace hopcast::topology {
namespace {

constexpr int kMostTimes = 10'000;
constexpr double kLatestSeconds = 1e6;
constexpr input::Range kSpans = {1e-9, kLatestSeconds};

void read_subject(Incident& incident, const input::Object& keys, const Cluster& cluster) {
  if (keys.has("gpu") == keys.has("link")) keys.fail("gpu", "give either this or link, as in gpu=5 or link=node3/nic0");
  if (keys.has("gpu")) {
    incident.gpu = gpu_named(keys.text("gpu"), cluster, keys.where("gpu"));
    incident.subject = "gpu" + std::to_string(*incident.gpu);
    return;
  }
  incident.subject = keys.text("link");
  const std::array<WireId, 2> wires = wires_named(incident.subject, cluster, keys.where("link"));
  incident.wires = {wires.begin(), wires.end()};
}

void read_repeats(Incident& incident, const input::Object& keys) {
  if (!keys.has("every_s") && !keys.has("times")) return;
  for (const char* key : {"for_s", "every_s", "times"}) {
    if (!keys.has(key)) keys.fail(key, "an incident that repeats needs for_s, every_s and times");
  }
  const double period = keys.number("every_s", kSpans);
  incident.period = sim::seconds(period);
  incident.times = keys.count("times", {1, kMostTimes});
  if (incident.period <= incident.length) keys.fail("every_s", "this must be longer than for_s");
  if (period * incident.times > kLatestSeconds) keys.fail("every_s", "the repeats must end within a million seconds");
}

std::vector<SpeedChange> changes_of(const std::vector<const Incident*>& incidents) {
  struct Edge {
    sim::Duration time;
    double speed = 1;
    bool begins = true;
  };
  std::vector<Edge> edges;
  for (const Incident* incident : incidents) {
    sim::Duration start = incident->start;
    for (int time = 0; time < incident->times; ++time, start += incident->period) {
      edges.push_back({start, incident->speed, true});
      if (incident->length) edges.push_back({start + *incident->length, incident->speed, false});
    }
  }
  std::ranges::stable_sort(edges, {}, &Edge::time);
  std::multiset<double> under_way = {1};
  std::vector<SpeedChange> changes;
  for (const Edge& edge : edges) {
    if (edge.begins) {
      under_way.insert(edge.speed);
    } else {
      under_way.erase(under_way.find(edge.speed));
    }
    changes.push_back({edge.time, *under_way.begin()});
  }
  return changes;
}

}  // namespace

std::optional<sim::Duration> Incident::end() const {
  if (!length) return std::nullopt;
  return start + period * (times - 1) + *length;
}

Incident read_incident(const input::Object& keys, const Cluster& cluster) {
  keys.allow_only({"gpu", "link", "speed", "start_s", "for_s", "every_s", "times"});
  Incident incident;
  read_subject(incident, keys, cluster);
  incident.speed = keys.number("speed", {0, 1});
  // Any speed but 0 must also be in the range of a flaw's.
  if (incident.speed > 0) keys.number("speed", kFlawedSpeeds);
  incident.start = sim::seconds(keys.number("start_s", {0, kLatestSeconds}, 0));
  if (keys.has("for_s")) incident.length = sim::seconds(keys.number("for_s", kSpans));
  if (incident.speed == 0 && !incident.length)
    keys.fail("for_s", "at a speed of 0 the run would never end without this");
  read_repeats(incident, keys);
  return incident;
}

SpeedChanges speed_changes(const std::vector<Incident>& incidents) {
  std::map<Rank, std::vector<const Incident*>> of_gpu;
  std::map<WireId, std::vector<const Incident*>> of_wire;
  for (const Incident& incident : incidents) {
    if (incident.gpu) of_gpu[*incident.gpu].push_back(&incident);
    for (const WireId wire : incident.wires) of_wire[wire].push_back(&incident);
  }
  SpeedChanges changes;
  for (const auto& [gpu, own] : of_gpu) changes.gpus[gpu] = changes_of(own);
  for (const auto& [wire, own] : of_wire) changes.wires[wire] = changes_of(own);
  return changes;
}

}  // namespace hopcast::topology
