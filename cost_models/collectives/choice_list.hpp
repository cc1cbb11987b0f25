// The values of NCCL_ALGO and NCCL_PROTO: "ring,tree", "^ll128", or by operation as in "ring;allreduce:tree".
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/cost_models/collectives/choice.hpp"
#include "hopcast/input/object.hpp"

namespace hopcast::cost_models {

template <class Enum>
struct Clause {
  std::optional<CollectiveOp> op;  // all of them if it is empty
  bool negated = false;
  std::vector<Enum> values;
};

template <class Enum>
struct ChoiceList {
  std::vector<Clause<Enum>> clauses;  // each overrides those before it
  // As NCCL accepts it. These readers also take spaces, underscores, "collnet", and a later clause with no operation.
  std::string spelling;
};

ChoiceList<Algorithm> read_algorithm_list(const input::Object& env, std::string_view key);
ChoiceList<Protocol> read_protocol_list(const input::Object& env, std::string_view key);

}  // namespace hopcast::cost_models
