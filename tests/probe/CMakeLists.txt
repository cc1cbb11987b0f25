set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS emulation/*.cpp)
add_library(hopcast_emulation OBJECT ${sources})
hopcast_unite(hopcast_emulation)
target_include_directories(hopcast_emulation PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(hopcast_emulation PUBLIC hopcast_probe_host)

add_executable(hopcast_emulated_probe)
target_link_libraries(hopcast_emulated_probe PRIVATE hopcast_emulation)

add_executable(hopcast_cuda_misuse misuse.cpp)
target_include_directories(hopcast_cuda_misuse PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(hopcast_cuda_misuse PRIVATE hopcast_emulation)
