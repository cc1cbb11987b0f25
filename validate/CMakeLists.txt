hopcast_folder(validate
  EXCEPT probe/
  USES input sim topology traces cost_models planner
  LIBRARIES Eigen3::Eigen TBB::tbb)
