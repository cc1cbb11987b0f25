// What `list` says. Each adds its entries to `json`, and returns them as text.
#pragma once

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

std::string list_clusters(Json& json);
std::string list_models(Json& json);
std::string list_gpus(Json& json);
std::string list_cpus(Json& json);
std::string list_constants(Json& json, const cost_models::Profile& profile);

}  // namespace hopcast::tools
