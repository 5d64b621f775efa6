cmake_minimum_required(VERSION 3.25)
project(bloomgate VERSION 0.3.0 LANGUAGES CXX DESCRIPTION "An HTTP gateway that stops cache penetration")

option(BLOOMGATE_TESTS "Build the tests" ON)
option(BLOOMGATE_WERROR "Treat compiler warnings as errors" OFF)
set(BLOOMGATE_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined or thread")

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Modules.cmake)

# Each folder uses only those before it.
set(BLOOMGATE_MODULES base net filter http postgres redis cache keyset gateway admin app)
foreach(module IN LISTS BLOOMGATE_MODULES)
  add_subdirectory(src/${module})
endforeach()

include(cmake/Install.cmake)
add_subdirectory(bench/filter EXCLUDE_FROM_ALL)
add_subdirectory(bench/floor)

if(BLOOMGATE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
