hopcast_folder(tools
  SOURCES cli/command_line.cpp cli/progress_bar.cpp
          commands/collective.cpp commands/command.cpp commands/format.cpp commands/list.cpp commands/plan.cpp
          commands/prediction.cpp commands/simulate.cpp commands/traffic.cpp commands/transfer.cpp
          commands/layer_report.cpp commands/moe.cpp commands/notes.cpp commands/tune.cpp
  USES input sim topology traces cost_models planner
  LIBRARIES CLI11::CLI11)
target_compile_definitions(hopcast_tools PRIVATE HOPCAST_VERSION="${PROJECT_VERSION}")

add_executable(hopcast cli/main.cpp)
target_link_libraries(hopcast PRIVATE hopcast::tools)

add_executable(hopcast-fit fit/main.cpp)
target_link_libraries(hopcast-fit PRIVATE hopcast::validate CLI11::CLI11 fmt::fmt)
