cmake_minimum_required(VERSION 3.24)
project(hopcast VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Designated initializers leave out the members that keep their defaults.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
# One set of objects serves the programs, the shared library and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)

# With relative paths, a second clone finds the objects of the first in the cache.
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

# pip cannot install these, and CMake would name them only one at a time.
execute_process(COMMAND bash -c [[source tools/common.sh && missing_packages "${build_packages[@]}"]]
                WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE missing OUTPUT_STRIP_TRAILING_WHITESPACE)
if(missing)
  string(REPLACE "\n" " " missing ${missing})
  message(NOTICE "\nIf a library is not found below, run:\n  sudo apt-get install ${missing}\n")
endif()

find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Eigen3 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(pugixml REQUIRED)
find_package(TBB REQUIRED)
find_package(ZLIB REQUIRED)
find_path(FAST_CSV_DIR libfccp/csv.h REQUIRED)

include(cmake/Folders.cmake)
add_subdirectory(sim)
add_subdirectory(input)
add_subdirectory(topology)
add_subdirectory(traces)
add_subdirectory(cost_models)
add_subdirectory(planner)
add_subdirectory(validate)
option(HOPCAST_CUDA "Build hopcast-probe, if the CUDA toolkit is found" ON)
add_subdirectory(validate/probe)
add_subdirectory(tools)
option(HOPCAST_INSTALL "Build what only an install needs: the shared library, the schemas and the completion" ON)
if(HOPCAST_INSTALL)
  include(cmake/Install.cmake)
endif()

option(BUILD_TESTING "Build the tests" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
