hopcast_folder(serving
  USES input sim topology traces cost_models planner
  LIBRARIES TBB::tbb
  DATA data/engines.json data/errors.json)
