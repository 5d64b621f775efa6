bloomgate_module(postgres PUBLIC bloomgate_base PRIVATE PkgConfig::pqxx)
