// A deployment, checked against a model and placed on a cluster.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hopcast/serving/description/requests.hpp"
#include "hopcast/serving/steps/step_model.hpp"

namespace hopcast::serving {

// The longest prompt of a run, and its longest request with the answer.
struct Longest {
  int prompt = 1;
  int request = 2;
};
Longest longest_of(const Requests& requests);

struct PlacedInstance {
  topology::Rank first = 0;
  std::shared_ptr<StepModel> steps;  // shared by instances that lie alike
  sim::Bytes cache;                  // of each GPU
};

// The weights, or the longest request, have no room.
struct DoesNotFit : input::Error {
  using input::Error::Error;
};

// The first rank of each pool. The decode pool begins on a new node if the cluster has several.
std::vector<topology::Rank> first_ranks(const Deployment& deployment, const topology::Cluster& cluster);

// Empty if the model can be laid out so. Otherwise the key at fault, and the cause.
std::optional<std::pair<std::string_view, std::string>> fault_of(const Layout& layout, const traces::Model& model);

// Refers to the platform and the model. It is for one thread at a time.
class Service {
 public:
  // Throws input::Error, naming the deployment's key, if it cannot run. An exact one takes no shortcut.
  Service(const cost_models::Platform& platform, const traces::Model& model, Deployment deployment, Longest longest,
          bool is_exact = false);

  const cost_models::Platform& platform() const { return platform_; }
  const traces::Model& model() const { return model_; }
  const Deployment& deployment() const { return deployment_; }
  const std::vector<PlacedInstance>& instances(int pool) const { return instances_[pool]; }
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  void place(const Pool& pool, topology::Rank first, Longest longest, bool is_exact);
  PlacedInstance priced(const Pool& pool, topology::Rank first, Longest longest, bool is_exact);
  sim::Bytes cache_of(const Pool& pool, const StepModel& steps, const topology::Gpu& gpu, int tokens,
                      sim::Bytes needed);

  const cost_models::Platform& platform_;
  const traces::Model& model_;
  Deployment deployment_;
  std::vector<std::vector<PlacedInstance>> instances_;  // by pool
  std::vector<std::string> warnings_;
};

}  // namespace hopcast::serving
