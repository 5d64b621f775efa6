bloomgate_module(gateway PUBLIC bloomgate_keyset PRIVATE Boost::url PkgConfig::re2 nlohmann_json::nlohmann_json)
