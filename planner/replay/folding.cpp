#include "hopcast/planner/replay/folding.hpp"

#include <algorithm>
#include <set>

#include "hopcast/sim/symmetry.hpp"

namespace hopcast::planner {
namespace {

using sim::blend;
using sim::Colour;
using sim::fact;
using traces::Rank;

using Exchanges = std::map<int, std::set<Exchange>>;  // by communicator

Exchanges exchanges_of(const traces::Trace& trace, const traces::Program& program) {
  std::vector<bool> called(trace.blocks.size());
  for (const traces::Call& call : program.calls) called[call.block] = true;
  Exchanges exchanges;
  for (std::size_t block = 0; block < called.size(); ++block) {
    if (!called[block]) continue;
    for (const traces::Op& op : trace.blocks[block].ops) {
      if (const auto use = use_of(op)) exchanges[use->communicator].insert(use->exchange);
    }
  }
  return exchanges;
}

// Vertices are the ranks, and then groups and links as they are met.
class Folder {
 public:
  Folder(const traces::Trace& trace, const cost_models::Nccl& nccl)
      : trace_(trace),
        nccl_(nccl),
        link_vertices_(nccl.machine().resource(nccl.cluster().gpu_count(), {}), sim::kNone) {
    for (const traces::Program& program : trace.programs) exchanges_.push_back(exchanges_of(trace, program));
    add_ranks();
    for (int communicator = 0; communicator < static_cast<int>(trace.communicators.size()); ++communicator) {
      for (int group = 0; group < trace.communicators[communicator].group_count(); ++group)
        add_group(communicator, group);
    }
  }

  Folding fold(bool merge) {
    const sim::Partition kinds = sim::equitable_partition(std::move(colours_), relations_);
    const sim::Partition partition = merge ? kinds : sim::discrete_partition(kinds.class_of.size());
    Folding folding = {
        .class_of_rank = {partition.class_of.begin(), partition.class_of.begin() + trace_.program_of_rank.size()}};
    std::vector<cost_models::ResourceId> first_link(partition.size.size(), sim::kNone);  // by class
    for (cost_models::ResourceId link = 0; link < link_vertices_.size(); ++link) {
      if (link_vertices_[link] == sim::kNone || first_link[partition.class_of[link_vertices_[link]]] != sim::kNone)
        continue;
      first_link[partition.class_of[link_vertices_[link]]] = link;
      folding.links[link] = static_cast<int>(partition.size[partition.class_of[link_vertices_[link]]]);
    }
    // Classes are numbered by their first vertex, so those of the ranks come first.
    for (std::size_t c = 0; c < partition.first.size() && partition.first[c] < trace_.program_of_rank.size(); ++c) {
      folding.ranks.push_back({static_cast<Rank>(partition.first[c]), static_cast<int>(partition.size[c]),
                               std::vector<int>(trace_.communicators.size(), -1), kinds.class_of[partition.first[c]]});
    }
    for (const Group& group : groups_) {
      const std::uint32_t c = partition.class_of[group.vertex];
      if (partition.first[c] != group.vertex) continue;
      const std::span<const Rank> members = trace_.communicators[group.communicator].group(group.index);
      GroupClass folded = {
          group.communicator, static_cast<int>(partition.size[c]), {}, std::make_unique<PricedGroup>(nccl_, members)};
      for (const Rank member : members) {
        int& its_group = folding.ranks[partition.class_of[member]].groups[group.communicator];
        if (its_group < 0) folded.members.push_back(static_cast<int>(partition.class_of[member]));
        its_group = static_cast<int>(folding.groups.size());
      }
      folded.kind = kinds.class_of[group.vertex];
      price(*folded.first, group.communicator, members);
      for (const cost_models::Wiring& wiring : folded.first->wirings()) {
        std::vector<sim::Use> loads;
        for (const sim::Use& load : wiring.loads) {
          const std::uint32_t link_class = partition.class_of[link_vertices_[load.resource]];
          loads.push_back({first_link[link_class], load.per_unit * folded.size / partition.size[link_class]});
        }
        folded.loads.push_back(sim::merged(std::move(loads)));
      }
      folding.groups.push_back(std::move(folded));
    }
    return folding;
  }

 private:
  struct Group {
    int communicator = 0;
    int index = 0;
    std::uint32_t vertex = 0;
  };
  enum Kind : Colour { kRank, kGroup, kLink };

  std::uint32_t add_vertex(Kind kind, Colour colour) {
    colours_.push_back(blend(kind, colour));
    return colours_.size() - 1;
  }

  void add_ranks() {
    std::vector<const topology::Gpu*> kinds;
    std::unordered_map<const topology::Gpu*, std::size_t> kind_of;
    for (Rank rank = 0; rank < static_cast<Rank>(trace_.program_of_rank.size()); ++rank) {
      const topology::Gpu* gpu = &nccl_.cluster().gpu(rank);
      const auto [known, is_new] = kind_of.try_emplace(gpu);
      if (is_new)
        known->second =
            std::ranges::find_if(kinds, [&](const topology::Gpu* other) { return *other == *gpu; }) - kinds.begin();
      if (known->second == kinds.size()) kinds.push_back(gpu);
      add_vertex(kRank, blend(blend(trace_.program_of_rank[rank], known->second), fact(nccl_.cluster().speed(rank))));
    }
  }

  // Prices all that the group's members do in it. Returns a colour of those prices.
  Colour price(PricedGroup& group, int communicator, std::span<const Rank> members) {
    Colour colour = communicator;
    int last_program = -1;
    for (const Rank member : members) {
      if (trace_.program_of_rank[member] == last_program) continue;
      last_program = trace_.program_of_rank[member];
      for (const Exchange& exchange : exchanges_[last_program][communicator]) {
        const Price& priced = group.price(exchange, trace_);
        const cost_models::Timing& timing = priced.timing;
        for (const Colour each : {Colour(priced.wiring), Colour(timing.latency.picoseconds()),
                                  Colour(timing.choice.channels), fact(timing.volume.count()), fact(timing.cap)}) {
          colour = blend(colour, each);
        }
      }
    }
    return colour;
  }

  void add_group(int communicator, int index) {
    const std::span<const Rank> members = trace_.communicators[communicator].group(index);
    PricedGroup group(nccl_, members);
    const std::uint32_t vertex = add_vertex(kGroup, price(group, communicator, members));
    groups_.push_back({communicator, index, vertex});
    for (const Rank member : members) relations_.push_back({vertex, static_cast<std::uint32_t>(member)});
    for (std::size_t wiring = 0; wiring < group.wirings().size(); ++wiring) {
      for (const sim::Use& load : group.wirings()[wiring].loads) {
        std::uint32_t& link = link_vertices_[load.resource];
        if (link == sim::kNone) {
          const cost_models::Machine& machine = nccl_.machine();
          link = add_vertex(kLink, blend(std::hash<std::string_view>()(machine.kind(load.resource)),
                                         fact(machine.capacity(load.resource))));
        }
        relations_.push_back({vertex, link, blend(wiring, fact(load.per_unit))});
      }
    }
  }

  const traces::Trace& trace_;
  const cost_models::Nccl& nccl_;
  std::vector<Exchanges> exchanges_;  // by program
  std::vector<Colour> colours_;
  std::deque<sim::Relation> relations_;
  std::vector<Group> groups_;
  std::vector<std::uint32_t> link_vertices_;  // by resource
};

}  // namespace

Folding fold(const traces::Trace& trace, const cost_models::Nccl& nccl, bool merge) {
  return Folder(trace, nccl).fold(merge);
}

}  // namespace hopcast::planner
