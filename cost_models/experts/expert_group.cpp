#include "hopcast/cost_models/experts/expert_group.hpp"

namespace hopcast::cost_models {

std::vector<double> ExchangeRequest::bytes(const std::vector<double>& copies) const {
  std::vector<double> sizes = copies;
  for (double& size : sizes) size *= tokens * token.count();
  return sizes;
}

ExpertGroup::ExpertGroup(const Platform& platform, std::vector<Rank> ranks)
    : platform_(platform), ranks_(std::move(ranks)), comm_(lay_out_communicator(platform, ranks_)) {
  for (std::size_t node = 0; node < comm_.domains.size(); ++node)
    nodes_.insert(nodes_.end(), comm_.domains[node].ranks.size(), node);
}

const DestinationPaths& ExpertGroup::direct_paths(const std::string& key, traces::Phase phase,
                                                  const std::function<Path(int, int)>& connect) const {
  return remember<DestinationPaths>(key + std::string(traces::kPhaseNames[phase]), [&] {
    DestinationPaths paths;
    for (int holder = 0; holder < size(); ++holder) {
      paths.begin_destination();
      for (int owner = 0; owner < size(); ++owner) {
        if (owner != holder) paths.add(phase == traces::kDispatch ? connect(owner, holder) : connect(holder, owner));
      }
    }
    return paths;
  });
}

}  // namespace hopcast::cost_models
