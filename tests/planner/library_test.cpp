// Another collective library changes a step through the interface alone.
#include "hopcast/cost_models/collectives/nccl.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using cost_models::Algorithm;
using cost_models::Platform;

// It believes that a ring takes a second to start.
class WaryOfRings : public cost_models::NcclLibrary {
 public:
  WaryOfRings(const topology::Cluster& cluster, const cost_models::Profile& profile) : NcclLibrary(cluster, profile) {
    tables_.ring_us.base.fill(1e6);
  }
  const cost_models::TunerTables& tables() const override { return tables_; }

 private:
  cost_models::TunerTables tables_ = NcclLibrary::tables();
};

// It gives every call one channel.
class OneChannel : public cost_models::NcclLibrary {
 public:
  using NcclLibrary::NcclLibrary;

  std::unique_ptr<const cost_models::Tuner> tuner(const Platform& platform,
                                                  const cost_models::CommunicatorLayout& comm) const override {
    return std::make_unique<Narrowed>(platform, comm);
  }

 private:
  struct Narrowed : cost_models::Tuner {
    using Tuner::Tuner;

    cost_models::Choice choose(traces::CollectiveOp op, sim::Bytes size, std::optional<Algorithm> algorithm,
                               std::optional<cost_models::Protocol> protocol) const override {
      cost_models::Choice choice = Tuner::choose(op, size, algorithm, protocol);
      choice.channels = 1;
      return choice;
    }
  };
};

// The gradients' all-reduce of a small job on a DGX A100.
template <class Library>
AxisTraffic gradients_with(const std::string& environment = "") {
  const Scenario job =
      testing::scenario(R"("gpu": "a100-sxm-80gb", "nccl_env": {)" + environment + "}",
                        R"("layers": 4, "hidden": 2048, "ffn_hidden": 8192, "heads": 8, "vocab": 8000)",
                        R"("seq_len": 512, "global_batch": 8, "zero": 0)");
  const Platform platform(job.cluster, job.profile, std::make_unique<Library>(job.cluster, job.profile));
  return predict(job, platform, job.job).step.traffic[static_cast<int>(traces::Axis::dp)];
}

TEST_CASE("A library's tables decide which algorithm a step gets") {
  using cost_models::NcclLibrary;
  CHECK(gradients_with<NcclLibrary>().choice.algorithm == Algorithm::ring);
  CHECK(gradients_with<WaryOfRings>().choice.algorithm == Algorithm::tree);
  CHECK(gradients_with<WaryOfRings>().alone == gradients_with<NcclLibrary>(R"("NCCL_ALGO": "Tree")").alone);
}

TEST_CASE("A library's own tuner is asked for every call of a step") {
  CHECK(gradients_with<OneChannel>().choice.channels == 1);
  CHECK(gradients_with<OneChannel>().alone > gradients_with<cost_models::NcclLibrary>().alone * 4);
}

}  // namespace
}  // namespace hopcast::planner
