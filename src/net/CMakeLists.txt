bloomgate_module(net PUBLIC bloomgate_base PRIVATE Boost::url OpenSSL::SSL)
