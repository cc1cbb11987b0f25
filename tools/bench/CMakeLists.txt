add_executable(hopcast-bench main.cpp measure.cpp on_hopcast.cpp workload.cpp)
hopcast_unite(hopcast-bench)
target_include_directories(hopcast-bench PRIVATE ${PROJECT_BINARY_DIR}/include/tools)
target_link_libraries(hopcast-bench PRIVATE hopcast::sim CLI11::CLI11 fmt::fmt)
# Nothing in it is timed, and its parser is slow to optimise.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)

option(HOPCAST_SIMGRID "Let hopcast-bench run SimGrid 3.32 beside the engine" OFF)
if(HOPCAST_SIMGRID)
  find_library(SIMGRID_LIBRARY simgrid REQUIRED)
  target_sources(hopcast-bench PRIVATE on_simgrid.cpp)
  target_compile_definitions(hopcast-bench PRIVATE HOPCAST_SIMGRID)
  target_link_libraries(hopcast-bench PRIVATE ${SIMGRID_LIBRARY})
endif()
