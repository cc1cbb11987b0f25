find_file(HOPCAST_CHART_JS chart.min.js PATH_SUFFIXES share/javascript/chart.js REQUIRED
          DOC "Chart.js 3, which reports carry within them")
file(GLOB page CONFIGURE_DEPENDS render/page/*.html render/page/*.css render/page/*.js)

hopcast_folder(tools COLD
  EXCEPT cli/main.cpp bench/ fit/ python/ tuner/
  USES input sim topology traces cost_models planner serving validate
  LIBRARIES CLI11::CLI11 TBB::tbb
  DATA ${page} ${HOPCAST_CHART_JS} render/launch/deepspeed_train.py.in render/launch/titan_recipe.py.in)
target_compile_definitions(hopcast_tools PRIVATE HOPCAST_VERSION="${PROJECT_VERSION}")

add_executable(hopcast cli/main.cpp)
target_link_libraries(hopcast PRIVATE hopcast::tools)

# What tools/run builds for the commands that measure.
add_custom_target(programs DEPENDS hopcast $<TARGET_NAME_IF_EXISTS:hopcast-probe>)

add_executable(hopcast-fit fit/main.cpp)
target_link_libraries(hopcast-fit PRIVATE hopcast::validate CLI11::CLI11 fmt::fmt)

# NCCL finds it by this name, given NCCL_TUNER_PLUGIN=hopcast.
add_library(hopcast-tuner MODULE tuner/plugin.cpp)
set_target_properties(hopcast-tuner PROPERTIES OUTPUT_NAME nccl-tuner-hopcast LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(hopcast hopcast-tuner)

add_subdirectory(bench)
