// What `plan` and `capacity` say of a search of deployments.
#pragma once

#include "hopcast/serving/search/offers.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// The plans of one cluster. At most `top` are shown, but always the best of each kind.
Answer deployments_answer(const serving::SearchedOffer& offer, int top);

// The same for the fewest GPUs of each offer.
Answer fleet_answer(const std::vector<serving::SearchedOffer>& offers, const cost_models::Profile& profile, int top,
                    bool is_interrupted);

}  // namespace hopcast::tools
