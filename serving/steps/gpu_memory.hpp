// What a GPU of an instance has left for the KV cache, and how much of that a request takes.
#pragma once

#include <algorithm>

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/serving/steps/served_model.hpp"
#include "hopcast/serving/steps/settings.hpp"

namespace hopcast::serving {

// In bytes, on one GPU.
struct CacheShape {
  double per_token = 0;
  double per_nearby_token = 0;  // in the layers that keep only a window
  double window = 0;
  double state = 0;  // of recurrences

  // What stops growing with the context.
  double bounded(double tokens) const { return state + per_nearby_token * std::min(tokens, window); }
  double bytes(double tokens) const { return per_token * tokens + bounded(tokens); }
};

// Of the pipeline stage that has room for the fewest requests.
struct GpuMemory {
  sim::Bytes weights;
  sim::Bytes buffers;  // of a full step, with what the engine itself takes
  sim::Bytes cache;    // negative if the rest are already over the budget
  sim::Bytes spare;    // the budget less the weights, which is the cache if `buffers` are nothing
  CacheShape shape;
  CacheShape whole_shape;  // over all the stages
};

GpuMemory gpu_memory(const ServedModel& served, const Deployment& deployment, const Layout& layout,
                     const Settings& settings, const topology::Gpu& gpu, const cost_models::Profile& profile);

}  // namespace hopcast::serving
