hopcast_folder(validate
  SOURCES default_profile.cpp fitter.cpp reference.cpp
  USES input sim topology traces cost_models planner
  LIBRARIES Eigen3::Eigen TBB::tbb)
