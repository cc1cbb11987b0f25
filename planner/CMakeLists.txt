hopcast_folder(planner
  SOURCES memory.cpp predict.cpp scenario.cpp
          replay/accounting.cpp replay/folding.cpp replay/priced_group.cpp replay/replay.cpp replay/works.cpp
          search/advice.cpp search/bound.cpp search/candidates.cpp search/search.cpp
  USES input sim topology traces cost_models
  LIBRARIES TBB::tbb)
