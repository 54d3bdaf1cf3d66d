# Defines graphloop::graphloop, the shared library, and graphloop::static.
if(TARGET graphloop::graphloop)
  return()
endif()
get_filename_component(_graphloop_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(graphloop::graphloop SHARED IMPORTED)
set_target_properties(graphloop::graphloop PROPERTIES
  IMPORTED_LOCATION "${_graphloop_prefix}/lib/libgraphloop.so.@VERSION@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_graphloop_prefix}/include")

string(REPLACE " " ";" _graphloop_libraries "@STATIC_LIBS@")
add_library(graphloop::static STATIC IMPORTED)
set_target_properties(graphloop::static PROPERTIES
  IMPORTED_LOCATION "${_graphloop_prefix}/lib/libgraphloop.a"
  INTERFACE_LINK_LIBRARIES "${_graphloop_libraries}"
  INTERFACE_INCLUDE_DIRECTORIES "${_graphloop_prefix}/include")

# CMake refuses a feature of a language that the project has not enabled.
get_property(_graphloop_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if(";${_graphloop_languages};" MATCHES ";CXX;")
  set_property(TARGET graphloop::graphloop graphloop::static APPEND PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_17)
endif()
if(";${_graphloop_languages};" MATCHES ";CUDA;" AND CMAKE_VERSION VERSION_GREATER_EQUAL 3.18)
  set_property(TARGET graphloop::graphloop graphloop::static APPEND PROPERTY INTERFACE_COMPILE_FEATURES cuda_std_17)
endif()

unset(_graphloop_languages)
unset(_graphloop_libraries)
unset(_graphloop_prefix)
