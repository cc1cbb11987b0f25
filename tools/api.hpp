// The C++ API, which docs/cpp.md describes. The other installed headers are the parts that it is made of.
#pragma once

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/planner/predict.hpp"
#include "hopcast/planner/questions/costing.hpp"
#include "hopcast/planner/questions/what_if.hpp"
#include "hopcast/planner/replay/session.hpp"
#include "hopcast/planner/search/search.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/validate/doctor/checkup.hpp"
