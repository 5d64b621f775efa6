bloomgate_module(cache PUBLIC bloomgate_http bloomgate_redis PRIVATE OpenSSL::Crypto PkgConfig::compression)
