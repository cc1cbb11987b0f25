// A surveyed node in a cluster file's long form.
#pragma once

#include <nlohmann/json.hpp>

#include "hopcast/topology/import/completion.hpp"

namespace hopcast::topology {

// `node` is complete, and `models` has the "gpu" of each of its GPUs.
nlohmann::ordered_json long_form_of(const NodeSurvey& node, const Usual& usual,
                                    const std::vector<nlohmann::ordered_json>& models, std::vector<std::string>& notes);

}  // namespace hopcast::topology
