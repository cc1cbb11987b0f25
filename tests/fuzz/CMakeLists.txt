# The ordinary build compiles all of the harness too, and tests/input/fuzz_targets_test.cpp runs its targets, so
# that it cannot rot.
add_library(hopcast_fuzz_targets STATIC command_readers.cpp readers.cpp targets.cpp
            ${PROJECT_SOURCE_DIR}/tools/tuner/plugin.cpp)
target_include_directories(hopcast_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(hopcast_fuzz_targets PRIVATE HOPCAST_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(hopcast_fuzz_targets PUBLIC $<$<CONFIG:Release>:-O0>)
target_link_libraries(hopcast_fuzz_targets PUBLIC hopcast::tools fmt::fmt)
if(TARGET hopcast_tests)
  target_link_libraries(hopcast_tests PRIVATE hopcast_fuzz_targets)
endif()

if(HOPCAST_FUZZ)
  add_executable(hopcast-fuzz driver.cpp mutation.cpp)
  target_link_options(hopcast-fuzz PRIVATE -fsanitize=fuzzer)
else()
  add_library(hopcast-fuzz OBJECT driver.cpp mutation.cpp)
endif()
target_link_libraries(hopcast-fuzz PRIVATE hopcast_fuzz_targets)
