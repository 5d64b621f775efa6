pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-cpp)

bloomgate_module(app PUBLIC bloomgate_admin PRIVATE Boost::url PkgConfig::re2 PkgConfig::yaml)
bloomgate_embed(bloomgate_app ${PROJECT_SOURCE_DIR}/config/bloomgate.schema.json)

add_executable(bloomgate main.cpp)
target_link_libraries(bloomgate PRIVATE bloomgate_app CLI11::CLI11)
set_target_properties(bloomgate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
