#include "hopcast/traces/experts/traffic.hpp"

namespace hopcast::traces {

const Fanout& ExpertTraffic::fanout(const std::vector<int>& node_of_rank, double tokens, Wave wave) const {
  // Only a capacity makes a token's fate depend on how many there are.
  const FanoutMemo::Key key = {{experts_.count, experts_.top_k, experts_.node_limit, wave.index, wave.count},
                               node_of_rank,
                               routing_->capacity_factor > 0 ? tokens : 0};
  const std::scoped_lock lock(routing_->memo.mutex);
  std::shared_ptr<const Fanout>& known = routing_->memo.fanouts[key];
  if (known) return *known;
  FanoutMemo::Key of_sample = key;
  std::get<0>(of_sample) = {experts_.count, experts_.top_k, experts_.node_limit};
  auto& [sampled, sample] = routing_->memo.last_sample;
  if (sampled != of_sample) {
    sample = std::make_shared<Routing>(place_experts(*routing_, experts_, ep_, tokens), experts_, node_of_rank);
    sampled = of_sample;
  }
  known = std::make_shared<Fanout>(sample->fanout(wave));
  return *known;
}

}  // namespace hopcast::traces
