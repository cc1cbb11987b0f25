#include "hopcast/cost_models/experts/expert_group.hpp"

namespace hopcast::cost_models {

std::vector<double> Shipment::bytes(const std::vector<double>& copies) const {
  std::vector<double> sizes = copies;
  for (double& size : sizes) size *= tokens * token.count();
  return sizes;
}

ExpertGroup::ExpertGroup(const Nccl& nccl, std::vector<Rank> ranks)
    : nccl_(nccl), ranks_(std::move(ranks)), team_(form_team(nccl, ranks_)) {
  for (std::size_t node = 0; node < team_.domains.size(); ++node)
    nodes_.insert(nodes_.end(), team_.domains[node].ranks.size(), node);
}

const Lanes& ExpertGroup::direct_lanes(const std::string& key, traces::Phase phase,
                                       const std::function<Path(int, int)>& connect) const {
  return remember<Lanes>(key + std::string(traces::kPhaseNames[phase]), [&] {
    Lanes lanes;
    for (int holder = 0; holder < size(); ++holder) {
      lanes.begin_lane();
      for (int owner = 0; owner < size(); ++owner) {
        if (owner != holder) lanes.add(phase == traces::kDispatch ? connect(owner, holder) : connect(holder, owner));
      }
    }
    return lanes;
  });
}

}  // namespace hopcast::cost_models
