bloomgate_module(app PUBLIC bloomgate_admin PRIVATE PkgConfig::re2)
bloomgate_embed(bloomgate_app ${PROJECT_SOURCE_DIR}/config/bloomgate.schema.json)

add_executable(bloomgate main.cpp)
target_link_libraries(bloomgate PRIVATE bloomgate_app CLI11::CLI11)
set_target_properties(bloomgate PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
