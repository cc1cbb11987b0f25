# A user's project, which tools/test-install builds against the installed library.
cmake_minimum_required(VERSION 3.24)
project(best_step LANGUAGES CXX)

find_package(hopcast 0.1 REQUIRED)
add_executable(best_step best_step.cpp)
target_link_libraries(best_step PRIVATE hopcast::hopcast)
add_executable(tour ../../examples/tour.cpp)
target_link_libraries(tour PRIVATE hopcast::hopcast)
