bloomgate_module(base PUBLIC fmt::fmt Threads::Threads PkgConfig::xxhash PRIVATE Boost::url spdlog::spdlog nlohmann_json::nlohmann_json OpenSSL::Crypto)
