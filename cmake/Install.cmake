# What `cmake --install`, CPack and pip put in place. docs/install.md lists it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The program describes itself, so these cannot fall behind it.
find_package(Python3 3.10 REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(GLOB generator CONFIGURE_DEPENDS tools/generator/*.py)
add_custom_command(
  OUTPUT ${generated}/completion.bash
  COMMAND Python3::Interpreter -B -m generator $<TARGET_FILE:hopcast> ${generated}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tools
  DEPENDS hopcast ${generator}
  COMMENT "Writing the schemas, the Python stubs and the bash completion")
add_custom_target(installed ALL DEPENDS ${generated}/completion.bash)
add_dependencies(installed programs hopcast-tuner)

if(SKBUILD)
  set(CMAKE_INSTALL_BINDIR ${SKBUILD_SCRIPTS_DIR})
  set(CMAKE_INSTALL_DATADIR ${SKBUILD_DATA_DIR}/share)
  set(CMAKE_INSTALL_LIBDIR ${SKBUILD_DATA_DIR}/lib)
endif()

install(TARGETS hopcast COMPONENT program)
install(TARGETS hopcast-tuner LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT program)
install(DIRECTORY examples ${generated}/schemas DESTINATION ${CMAKE_INSTALL_DATADIR}/hopcast COMPONENT program)
install(FILES ${generated}/completion.bash RENAME hopcast
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT program)
if(TARGET hopcast-probe)
  # CUDA and NCCL are often outside the loader's path.
  set_target_properties(hopcast-probe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS hopcast-probe COMPONENT probe)
endif()
if(SKBUILD)
  add_subdirectory(tools/python)
  install(FILES ${generated}/hopcast.pyi RENAME __init__.pyi DESTINATION hopcast)
  return()
endif()
install(FILES README.md CONTRIBUTING.md TYPE DOC COMPONENT program)
install(DIRECTORY docs TYPE DOC COMPONENT program)

# One shared library holds every folder, so its users need only what the headers include.
add_library(hopcast_library SHARED)
add_dependencies(installed hopcast_library)
foreach(folder sim input topology traces cost_models planner serving validate tools)
  target_sources(hopcast_library PRIVATE $<TARGET_OBJECTS:hopcast_${folder}>)
endforeach()
set(header_list ${PROJECT_SOURCE_DIR}/cmake/installed_headers.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header_list})
file(STRINGS ${header_list} headers REGEX "^[^#]")
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/)
add_custom_command(
  OUTPUT ${generated}/include/hopcast/sim/units.hpp
  COMMAND Python3::Interpreter -B tools/generator/headers.py . ${generated}/include/hopcast
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${header_list} ${headers} tools/compat/renamed.txt tools/generator/headers.py
  COMMENT "Writing the installed headers")
add_custom_target(headers DEPENDS ${generated}/include/hopcast/sim/units.hpp)
add_dependencies(installed headers)
install(DIRECTORY ${generated}/include/hopcast TYPE INCLUDE COMPONENT dev)
target_link_libraries(hopcast_library PRIVATE hopcast::tools INTERFACE fmt::fmt nlohmann_json::nlohmann_json)
target_compile_features(hopcast_library INTERFACE cxx_std_20)
set_target_properties(hopcast_library PROPERTIES
  OUTPUT_NAME hopcast EXPORT_NAME hopcast LINKER_LANGUAGE CXX
  # Source stays compatible between releases, but layouts and symbols do not. This rises whenever they have changed.
  SOVERSION 2)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/hopcast)
install(TARGETS hopcast_library EXPORT hopcast-targets COMPONENT dev INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT hopcast-targets NAMESPACE hopcast:: DESTINATION ${package_dir} COMPONENT dev)
write_basic_package_version_file(hopcast-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/hopcast-config.cmake ${PROJECT_BINARY_DIR}/hopcast-config-version.cmake
        DESTINATION ${package_dir} COMPONENT dev)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The hopcast project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Communication simulator and planner for GPU clusters")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME hopcast)
set(CPACK_DEBIAN_PROGRAM_DESCRIPTION "The hopcast command, its manual and the schemas of its files.")
set(CPACK_DEBIAN_DEV_DESCRIPTION "The C++ library and its headers, for find_package(hopcast).")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libcli11-dev, libfmt-dev, libpugixml-dev, nlohmann-json3-dev")
set(CPACK_DEBIAN_PROBE_DESCRIPTION "hopcast-probe, which measures real GPUs. It needs CUDA and NCCL.")
# They seldom come from a package that could be named.
set(CPACK_DEBIAN_PROBE_PACKAGE_SHLIBDEPS OFF)
include(CPack)
