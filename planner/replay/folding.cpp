#include "hopcast/planner/replay/folding.hpp"

#include <algorithm>

#include "hopcast/planner/replay/exchanges.hpp"
#include "hopcast/planner/replay/group_graph.hpp"
#include "hopcast/sim/watch.hpp"

namespace hopcast::planner {
namespace {

using sim::blend;
using sim::Colour;
using sim::fact;
using traces::Rank;

// What some graphs of a group put on its units.
struct UnitLoads {
  struct Load {
    std::uint32_t place = 0;  // among the group's units
    std::uint32_t index = 0;
    std::uint32_t graph = 0;
    double per_unit = 0;
  };

  std::vector<Load> loads;
  std::vector<Colour> labels;  // of the loads on each unit; zero for none
};

// What the groups of one shape, communicator and mix of programs have in common.
struct Pattern {
  std::shared_ptr<PricedGroup> priced;
  Colour colour = 0;  // of its prices
  std::vector<const cost_models::AlgorithmGraph*> graphs;
  const UnitLoads* on_units = nullptr;
  std::optional<std::uint32_t> kind;  // in the first step's graph
};

// In both steps the vertices are the ranks, the groups, and then the units or the links.
class Folder {
 public:
  Folder(const traces::Trace& trace, PriceBook& book, bool merge, const KeptApart& apart)
      : trace_(trace), book_(book), merge_(merge), apart_(apart), ranks_(trace.program_of_rank.size()) {
    for (const traces::Program& program : trace.programs) exchanges_.push_back(exchanges_of(trace, program));
    for (const traces::Communicator& communicator : trace.communicators)
      first_groups_.push_back(first_groups_.back() + communicator.group_count());
  }

  Folding fold() {
    by_units_ = partition_by_units();
    add_classes();
    const sim::Partition kinds = sim::equitable_partition(std::move(colours_), relations_);
    const sim::Partition by_links = merge_ ? kinds : sim::discrete_partition(kinds.class_of.size());
    std::vector<double> sizes(by_links.size.size());
    for (std::size_t vertex = 0; vertex < counts_.size(); ++vertex) sizes[by_links.class_of[vertex]] += counts_[vertex];

    Folding folding;
    for (std::uint32_t rank = 0; rank < ranks_; ++rank) {
      const std::uint32_t vertex = by_units_.class_of[rank];
      folding.class_of_rank.push_back(static_cast<int>(by_links.class_of[vertex]));
      if (by_links.class_of[vertex] < folding.ranks.size()) continue;
      folding.ranks.push_back({static_cast<Rank>(rank), static_cast<int>(sizes[by_links.class_of[vertex]]),
                               std::vector<int>(trace_.communicators.size(), -1), kinds.class_of[vertex]});
    }
    const std::uint32_t first_site = ranks_ + first_groups_.back();
    for (std::uint32_t unit = 0; unit < book_.units().count(); ++unit)
      folding.first_units.push_back(by_units_.first[by_units_.class_of[first_site + unit]] - first_site);
    std::vector<cost_models::ResourceId> first_link(sizes.size(), sim::kNone);  // by class
    for (const auto& [link, vertex] : link_vertices_)
      first_link[by_links.class_of[vertex]] = std::min(first_link[by_links.class_of[vertex]], link);
    for (const auto& [link, vertex] : link_vertices_)
      folding.stand_ins.emplace_back(link, first_link[by_links.class_of[vertex]]);
    for (std::size_t id = 0; id < sizes.size(); ++id) {
      if (first_link[id] != sim::kNone) folding.links[first_link[id]] = static_cast<int>(sizes[id]);
    }
    for (const Group& group : groups_) {
      const std::uint32_t id = by_links.class_of[group.vertex];
      if (by_links.first[id] != group.vertex) continue;
      GroupClass folded = {group.communicator,          static_cast<int>(sizes[id]), {}, group.pattern->priced, {},
                           kinds.class_of[group.vertex]};
      for (const Rank member : group.members) {
        int& its_group = folding.ranks[folding.class_of_rank[member]].groups[group.communicator];
        if (its_group < 0) folded.members.push_back(folding.class_of_rank[member]);
        its_group = static_cast<int>(folding.groups.size());
      }
      for (const cost_models::AlgorithmGraph* graph : group.pattern->graphs) folded.loads[graph];
      for (const LinkLoad& link_load : group.link_loads) {
        const std::uint32_t link = by_links.class_of[link_load.link];
        folded.loads[group.pattern->graphs[link_load.graph]].push_back(
            {first_link[link], link_load.per_unit * link_load.links * folded.size / sizes[link]});
      }
      for (auto& [graph, loads] : folded.loads) loads = sim::merged(std::move(loads));
      folding.groups.push_back(std::move(folded));
    }
    return folding;
  }

 private:
  // Equal loads of one group on the links of one class.
  struct LinkLoad {
    std::uint32_t link = 0;
    std::uint32_t graph = 0;
    double per_unit = 0;
    std::uint32_t links = 1;

    auto key() const { return std::tuple(link, graph, fact(per_unit)); }
  };
  // The first of a class.
  struct Group {
    std::uint32_t vertex = 0;
    int communicator = 0;
    std::span<const Rank> members;
    const Pattern* pattern = nullptr;
    std::vector<LinkLoad> link_loads;
  };
  enum Kind : Colour { kRank, kGroup, kLink, kApart };

  // Prices all that the members do in their group.
  Pattern make_pattern(int communicator, std::span<const Rank> members, Colour shape) {
    Pattern pattern = {merge_ ? book_.group(shape, members) : std::make_shared<PricedGroup>(book_.platform(), members),
                       Colour(communicator)};
    int last_program = -1;
    for (const Rank member : members) {
      if (std::exchange(last_program, trace_.program_of_rank[member]) == trace_.program_of_rank[member]) continue;
      for (const Exchange& exchange : exchanges_[last_program][communicator]) {
        const Price& price = pattern.priced->price(exchange, trace_);
        const cost_models::Timing& timing = price.timing;
        const Colour graph = std::ranges::find(pattern.graphs, price.wiring) - pattern.graphs.begin();
        if (graph == pattern.graphs.size()) pattern.graphs.push_back(price.wiring);
        for (const Colour each : {graph, Colour(timing.latency.picoseconds()), Colour(timing.choice.channels),
                                  fact(timing.volume.count()), fact(timing.cap)})
          pattern.colour = blend(pattern.colour, each);
      }
    }
    // The stages of a pipeline have groups of one shape, which may each load millions of links.
    const auto [known, is_new] = unit_loads_.try_emplace({pattern.priced.get(), pattern.graphs});
    if (is_new) known->second = unit_loads_of(pattern);
    pattern.on_units = &known->second;
    return pattern;
  }

  UnitLoads unit_loads_of(const Pattern& pattern) const {
    UnitLoads on_units;
    std::vector<std::uint32_t> units;
    book_.units().shape(pattern.priced->members(), units);
    std::unordered_map<std::uint32_t, std::uint32_t> places;
    for (const std::uint32_t unit : units) places.emplace(unit, places.size());
    on_units.labels.resize(units.size());
    std::size_t load_count = 0;
    for (const cost_models::AlgorithmGraph* graph : pattern.graphs) load_count += graph->loads.size();
    on_units.loads.reserve(load_count);
    for (std::uint32_t graph = 0; graph < pattern.graphs.size(); ++graph) {
      for (const sim::Use& use : pattern.graphs[graph]->loads) {
        const ResourceIndex resource_index = book_.units().index_of(use.resource);
        const bool is_on_last = !on_units.loads.empty() && units[on_units.loads.back().place] == resource_index.site;
        const std::uint32_t place = is_on_last ? on_units.loads.back().place : places.at(resource_index.site);
        on_units.loads.push_back({place, resource_index.index, graph, use.per_unit});
        on_units.labels[place] += blend(blend(graph, resource_index.index), fact(use.per_unit));
      }
    }
    return on_units;
  }

  // Leaves the group's units in `units_`.
  Pattern& pattern_of(int communicator, std::span<const Rank> members) {
    const Colour shape = book_.units().shape(members, units_);
    Colour key = blend(merge_ ? shape : members[0], communicator);
    // Most groups have one program, so only its changes are hashed.
    for (std::size_t place = 0; place < members.size(); ++place) {
      const int program = trace_.program_of_rank[members[place]];
      if (place == 0 || program != trace_.program_of_rank[members[place - 1]]) key = blend(key + place, program);
    }
    const auto known = patterns_.find(key);
    return known != patterns_.end() ? known->second : patterns_[key] = make_pattern(communicator, members, shape);
  }

  void colour_ranks() {
    const topology::Cluster& cluster = book_.platform().cluster();
    rank_colours_.reserve(cluster.gpu_count());
    std::vector<const topology::Gpu*> kinds;
    for (const auto& [type, count] : cluster.spec().groups) {
      std::vector<Colour> own;
      for (int gpu = 0; gpu < type.gpu_count(); ++gpu) {
        own.push_back(std::ranges::find_if(
                          kinds, [&, &type = type](const topology::Gpu* other) { return *other == type.gpu(gpu); }) -
                      kinds.begin());
        if (own.back() == kinds.size()) kinds.push_back(&type.gpu(gpu));
      }
      for (int node = 0; node < count; ++node) rank_colours_.insert(rank_colours_.end(), own.begin(), own.end());
    }
    for (const auto& [rank, speed] : cluster.flaws().gpu_speeds)
      rank_colours_[rank] = blend(rank_colours_[rank], fact(speed));
    for (const Rank rank : apart_.ranks) rank_colours_[rank] = blend(blend(rank_colours_[rank], kApart), rank);
    rank_colours_.resize(ranks_);
    for (std::uint32_t rank = 0; rank < ranks_; ++rank)
      rank_colours_[rank] = blend(blend(kRank, trace_.program_of_rank[rank]), rank_colours_[rank]);
  }

  sim::Partition partition_by_units() {
    colour_ranks();
    const std::uint32_t first_site = ranks_ + first_groups_.back();
    if (!merge_) return sim::discrete_partition(first_site + book_.units().count());
    GroupGraph graph;
    graph.kind_of_group.reserve(first_groups_.back());
    std::size_t memberships = 0;
    for (const traces::Communicator& communicator : trace_.communicators) memberships += communicator.members.size();
    graph.units.reserve(memberships);
    for (int id = 0; id < std::ssize(trace_.communicators); ++id) {
      sim::check_in();
      const int count = trace_.communicators[id].group_count();
      for (int index = 0; index < count; ++index) add_to(graph, pattern_of(id, trace_.communicators[id].group(index)));
    }
    std::vector<Colour> unit_colours;
    for (std::uint32_t unit = 0; unit < book_.units().count(); ++unit)
      unit_colours.push_back(book_.units().colour(unit));
    for (const topology::WireId wire : apart_.wires) {
      Colour& colour = unit_colours[book_.units().index_of(wire).site];
      colour = blend(blend(colour, kApart), wire);
    }
    return partition_groups(trace_, graph, rank_colours_, std::move(unit_colours));
  }

  // Adds the group whose units are in `units_`.
  void add_to(GroupGraph& graph, Pattern& pattern) const {
    if (!pattern.kind) {
      pattern.kind = graph.kinds.size();
      graph.kinds.push_back({pattern.colour, pattern.on_units->labels});
      std::erase(graph.kinds.back().labels, 0);
    }
    graph.kind_of_group.push_back(*pattern.kind);
    for (std::size_t place = 0; place < units_.size(); ++place) {
      if (pattern.on_units->labels[place] != 0) graph.units.push_back(units_[place]);
    }
  }

  std::uint32_t link_vertex(ResourceIndex resource_index) {
    const std::uint32_t first_site = ranks_ + first_groups_.back();
    const std::uint32_t units = by_units_.class_of[first_site + resource_index.site];
    const cost_models::ResourceId link =
        book_.units().resource_at({by_units_.first[units] - first_site, resource_index.index});
    const auto [known, is_new] = link_vertices_.try_emplace(link, colours_.size());
    if (!is_new) return known->second;
    const cost_models::Machine& machine = book_.platform().machine();
    colours_.push_back(
        blend(blend(kLink, std::hash<std::string_view>()(machine.kind(link))), fact(machine.capacity(link))));
    if (apart_.wires.contains(link)) colours_.back() = blend(kApart, link);
    counts_.push_back(by_units_.size[units]);
    return known->second;
  }

  // Each member of `group` has so many such neighbours in `other`.
  void relate(std::uint32_t group, std::uint32_t other, Colour label, std::uint64_t count) {
    relations_.push_back({group, other, label, static_cast<std::uint32_t>(count),
                          static_cast<std::uint32_t>(count * counts_[group] / counts_[other])});
  }

  void add_group(std::uint32_t vertex, std::uint32_t number) {
    const auto id = static_cast<int>(std::ranges::upper_bound(first_groups_, number) - first_groups_.begin()) - 1;
    const std::span<const Rank> members = trace_.communicators[id].group(static_cast<int>(number - first_groups_[id]));
    Group& group = groups_.emplace_back(Group{vertex, id, members, &pattern_of(id, members)});
    colours_[vertex] = blend(kGroup, group.pattern->colour);
    std::map<std::uint32_t, int> in_class;
    for (const Rank member : members) ++in_class[by_units_.class_of[member]];
    for (const auto& [ranks, count] : in_class) relate(vertex, ranks, 0, count);

    // Sites of one class that carry the same loads are taken together.
    const std::uint32_t first_site = ranks_ + first_groups_.back();
    std::unordered_map<Colour, std::uint32_t> firsts;
    std::vector<std::uint32_t> times(units_.size());
    for (std::uint32_t place = 0; place < units_.size(); ++place)
      ++times[firsts
                  .try_emplace(
                      blend(group.pattern->on_units->labels[place], by_units_.class_of[first_site + units_[place]]),
                      place)
                  .first->second];
    std::vector<LinkLoad> link_loads;
    for (const UnitLoads::Load& load : group.pattern->on_units->loads) {
      if (times[load.place] > 0)
        link_loads.push_back(
            {link_vertex({units_[load.place], load.index}), load.graph, load.per_unit, times[load.place]});
    }
    std::ranges::sort(link_loads, {}, &LinkLoad::key);
    for (const LinkLoad& link_load : link_loads) {
      if (group.link_loads.empty() || group.link_loads.back().key() != link_load.key()) {
        group.link_loads.push_back(link_load);
      } else {
        group.link_loads.back().links += link_load.links;
      }
    }
    for (const LinkLoad& link_load : group.link_loads)
      relate(vertex, link_load.link, blend(link_load.graph, fact(link_load.per_unit)), link_load.links);
  }

  // A vertex of the second step for each class of ranks and of groups, which keep their numbers.
  void add_classes() {
    const auto units =
        std::ranges::lower_bound(by_units_.first, ranks_ + first_groups_.back()) - by_units_.first.begin();
    counts_.assign(by_units_.size.begin(), by_units_.size.begin() + units);
    colours_.resize(units);
    for (std::uint32_t vertex = 0; vertex < units; ++vertex) {
      const std::uint32_t first = by_units_.first[vertex];
      if (first < ranks_) colours_[vertex] = rank_colours_[first];
      if (first >= ranks_) add_group(vertex, first - ranks_);
    }
  }

  const traces::Trace& trace_;
  PriceBook& book_;
  bool merge_;
  const KeptApart& apart_;
  std::uint32_t ranks_;
  std::vector<Exchanges> exchanges_;               // by program
  std::vector<std::uint32_t> first_groups_ = {0};  // of each communicator, and the end
  std::vector<Colour> rank_colours_;
  std::unordered_map<Colour, Pattern> patterns_;
  std::map<std::pair<const PricedGroup*, std::vector<const cost_models::AlgorithmGraph*>>, UnitLoads> unit_loads_;
  std::vector<std::uint32_t> units_;
  sim::Partition by_units_;
  // Of the second step.
  std::vector<Colour> colours_;
  std::vector<std::uint32_t> counts_;  // how many each vertex stands for
  std::deque<sim::Relation> relations_;
  std::vector<Group> groups_;
  std::unordered_map<cost_models::ResourceId, std::uint32_t> link_vertices_;  // by the first link of each class
};

}  // namespace

Folding fold(const traces::Trace& trace, PriceBook& book, bool merge) { return fold(trace, book, merge, {}); }

Folding fold(const traces::Trace& trace, PriceBook& book, bool merge, const KeptApart& apart) {
  return Folder(trace, book, merge, apart).fold();
}

}  // namespace hopcast::planner
