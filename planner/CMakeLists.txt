hopcast_folder(planner
  SOURCES balance.cpp footprints.cpp memory.cpp predict.cpp scenario.cpp
          moe/copy_carrier.cpp moe/knobs.cpp moe/layer.cpp moe/layer_plan.cpp moe/setup.cpp moe/steady_carrier.cpp
          moe/summary.cpp moe/tuning.cpp
          replay/accounting.cpp replay/folding.cpp replay/priced_group.cpp replay/replay.cpp replay/works.cpp
          search/advice.cpp search/bound.cpp search/candidates.cpp search/floor.cpp search/search.cpp
  USES input sim topology traces cost_models
  LIBRARIES TBB::tbb)
