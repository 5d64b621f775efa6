bloomgate_module(admin PUBLIC bloomgate_gateway nlohmann_json::nlohmann_json)
target_compile_definitions(bloomgate_admin PUBLIC BLOOMGATE_VERSION="${PROJECT_VERSION}")
