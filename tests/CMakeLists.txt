find_package(Catch2 REQUIRED)
include(Catch)

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "^(fuzz|install|probe|released)/")
if(CMAKE_BUILD_TYPE STREQUAL "Debug")
  # Each of these would take minutes under the sanitizers, in code that smaller tests reach too.
  set(chosen_tests "~[large]")
endif()
if(HOPCAST_RACES)
  # Only the files that have a test tagged [threads] are built, and only those tests are run.
  set(chosen_tests "[threads]")
  foreach(source IN LISTS sources)
    file(STRINGS ${source} tagged REGEX "\\[threads\\]")
    if(source MATCHES "_test\\.cpp$" AND NOT tagged)
      list(REMOVE_ITEM sources ${source})
    endif()
  endforeach()
endif()
add_executable(hopcast_tests ${sources})
hopcast_unite(hopcast_tests)
target_include_directories(hopcast_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hopcast_tests PRIVATE hopcast::tools hopcast::validate Catch2::Catch2 fmt::fmt TBB::tbb ZLIB::ZLIB)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_link_libraries(hopcast_tests PRIVATE Catch2::Catch2WithMain)
endif()
# The time of a test is spent in the libraries, so optimising the tests themselves would only slow the build.
target_compile_options(hopcast_tests PRIVATE -O0)
if(TARGET hopcast_probe_host)
  add_subdirectory(probe)
  target_compile_definitions(hopcast_tests PRIVATE HOPCAST_EMULATED_PROBE="$<TARGET_FILE:hopcast_emulated_probe>"
                                                   HOPCAST_CUDA_MISUSE="$<TARGET_FILE:hopcast_cuda_misuse>")
  add_dependencies(hopcast_tests hopcast_emulated_probe hopcast_cuda_misuse)
endif()
target_compile_definitions(hopcast_tests PRIVATE HOPCAST_TUNER_PLUGIN="$<TARGET_FILE:hopcast-tuner>")
target_link_libraries(hopcast_tests PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(hopcast_tests hopcast-tuner)
# A test that reaches no assertion fails, unless it says why by `report_skip` of fixtures.hpp.
catch_discover_tests(hopcast_tests TEST_SPEC ${chosen_tests} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     EXTRA_ARGS --warn NoAssertions PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped because")
if(HOPCAST_RACES)
  return()
endif()

add_test(NAME "The benchmark agrees with the plain solver"
         COMMAND hopcast-bench --against plain --most-difference 0.01 ring:64 all-to-all:28 random:500:1)

find_package(Python3 REQUIRED)
if(CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME "Reports show their answers in a browser"
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/report/in_browser.py $<TARGET_FILE:hopcast>)
endif()
add_test(NAME "Scoring writes its tables and refuses gaps"
         COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/validate/scoring_test.py)
add_test(NAME "docs/keys.md is what tools/write-keys writes"
         COMMAND Python3::Interpreter -B -m generator.keys_page $<TARGET_FILE:hopcast> ../docs/keys.md --check
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tools)
set(kinds transfers collectives moe)
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  # These runs are of real size, which would take minutes under the sanitizers.
  list(APPEND kinds training serving)
endif()
foreach(kind IN LISTS kinds)
  add_test(NAME "Accuracy on ${kind} has not regressed"
           COMMAND Python3::Interpreter -B validate/accuracy.py ${kind} --program $<TARGET_FILE:hopcast>
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# These jobs are of real size, which would take minutes under the sanitizers.
if(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  file(GLOB pages RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/models/*.md
       ${PROJECT_SOURCE_DIR}/docs/walkthroughs/*.md)
  foreach(page README.md docs/architecture.md docs/commands.md docs/frameworks.md docs/planning.md docs/report.md
               ${pages})
    add_test(NAME "The commands of ${page} run as typed"
      COMMAND Python3::Interpreter -B tests/manual/run_page.py ${PROJECT_BINARY_DIR} ${page}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  endforeach()
  add_test(NAME "What the last release offered still works"
           COMMAND Python3::Interpreter -B tests/released/check.py --program $<TARGET_FILE:hopcast>
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endif()
if(TARGET hopcast_emulated_probe AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_test(NAME "The packed GPU checks run on the emulation"
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/probe/gpu_checks_test.py ${PROJECT_BINARY_DIR}
                   $<TARGET_FILE:hopcast_emulated_probe>)
endif()
add_test(NAME "On a GPU: every check" COMMAND Python3::Interpreter -B -m gpu_checks --programs ${PROJECT_BINARY_DIR})
set_tests_properties("On a GPU: every check" PROPERTIES LABELS gpu SKIP_RETURN_CODE 77 RUN_SERIAL ON
                     ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/validate)
