#include "hopcast/planner/breakdown.hpp"

namespace hopcast::planner {

Breakdown breakdown_of(const TimeSplit& split) {
  using traces::Axis;
  return {{StepPart::compute, split.compute},
          {StepPart::tp, split.of(Axis::tp)},
          {StepPart::pp, split.of(Axis::pp)},
          {StepPart::dp, split.of(Axis::dp)},
          {StepPart::cp, split.of(Axis::cp)},
          {StepPart::ep, split.of(Axis::ep)},
          {StepPart::offload, split.of(Axis::offload)},
          {StepPart::input, split.of(Axis::input)},
          {StepPart::bubble, split.bubble},
          {StepPart::host, split.host}};
}

}  // namespace hopcast::planner
