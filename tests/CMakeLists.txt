find_package(Catch2 REQUIRED)
include(Catch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(hopcast_tests ${sources})
target_include_directories(hopcast_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(hopcast_tests PRIVATE HOPCAST_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(hopcast_tests PRIVATE hopcast::sim Catch2::Catch2 fmt::fmt nlohmann_json::nlohmann_json)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_link_libraries(hopcast_tests PRIVATE Catch2::Catch2WithMain)
endif()
# Catch2's own main takes a minute to optimise, for no gain.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
catch_discover_tests(hopcast_tests)
