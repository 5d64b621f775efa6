find_package(GTest REQUIRED)

# Tests spend their time in the code under test, and compile much faster unoptimised.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC bloomgate_net GTest::gmock GTest::gtest_main PkgConfig::pqxx)

# One program for each folder, which mirrors the folder of the same name under src.
foreach(module IN LISTS BLOOMGATE_MODULES)
  file(GLOB sources CONFIGURE_DEPENDS ${module}/*.cpp)
  if(sources)
    add_executable(${module}_test ${sources})
    target_link_libraries(${module}_test PRIVATE bloomgate_${module} test_support)
    add_test(NAME ${module} COMMAND ${module}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${module} PROPERTIES TIMEOUT 600)
  endif()
endforeach()

add_subdirectory(fuzz)
