# Makes the library bloomgate_<name> from the sources under the calling folder, but for main.cpp.
# The other arguments go to target_link_libraries.
function(bloomgate_module name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(bloomgate_${name} STATIC ${sources})
  set_target_properties(bloomgate_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(bloomgate_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bloomgate_${name} ${ARGN})
endfunction()

# Builds a text file into `target`: #include "embedded/<file name>.inc" yields its content as a string literal.
function(bloomgate_embed target path)
  get_filename_component(name ${path} NAME)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} content)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name}.inc CONTENT "R\"embedded(@content@)embedded\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${target} PRIVATE -Wno-overlength-strings)
endfunction()
