hopcast_folder(validate COLD
  EXCEPT probe/
  USES input sim topology traces cost_models planner serving
  LIBRARIES Eigen3::Eigen TBB::tbb)
