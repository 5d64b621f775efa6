bloomgate_module(http PUBLIC bloomgate_net PRIVATE Boost::url PkgConfig::nghttp2)
