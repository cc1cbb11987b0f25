# Most of a source file's compile time goes on the headers that its neighbours read too, so each sub-folder is
# compiled as one unit. Names in its anonymous namespaces must therefore differ from file to file.
option(HOPCAST_UNITY "Compile each sub-folder as one unit" ON)
function(hopcast_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HOPCAST_UNITY} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    get_filename_component(folder ./${source} DIRECTORY)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# hopcast_folder(NAME [COLD] [EXCEPT prefix...] [USES folder...] [LIBRARIES target...] [DATA file.json...])
#
# Makes the sources under the current folder the library hopcast::NAME. Its headers are reached as "hopcast/NAME/..."
# through an include directory of its own, so including a folder that is not among USES fails to compile.
# Little time is spent running a COLD folder's own code, so it is optimised less, which builds much sooner.
# Each DATA file becomes a string literal, for `#include "file.json.inc"`.
function(hopcast_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg COLD "" "EXCEPT;USES;LIBRARIES;DATA")
  set(include_dir ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_dir}/hopcast)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_dir}/hopcast/${name} SYMBOLIC)

  file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
  foreach(prefix IN LISTS arg_EXCEPT)
    list(FILTER sources EXCLUDE REGEX "^${prefix}")
  endforeach()
  add_library(hopcast_${name} STATIC ${sources})
  add_library(hopcast::${name} ALIAS hopcast_${name})
  hopcast_unite(hopcast_${name})
  if(arg_COLD)
    target_compile_options(hopcast_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  list(TRANSFORM arg_USES PREPEND hopcast::)
  target_include_directories(hopcast_${name} PUBLIC ${include_dir} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(hopcast_${name} PUBLIC ${arg_USES} PRIVATE fmt::fmt ${arg_LIBRARIES})

  foreach(path IN LISTS arg_DATA)
    get_filename_component(file ${path} NAME)
    file(READ ${path} text)
    file(CONFIGURE OUTPUT ${file}.inc CONTENT "R\"json(@text@)json\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
endfunction()
