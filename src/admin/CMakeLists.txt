bloomgate_module(admin PUBLIC bloomgate_gateway nlohmann_json::nlohmann_json)
