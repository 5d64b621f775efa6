bloomgate_module(redis PUBLIC bloomgate_net PRIVATE PkgConfig::hiredis Boost::url)
