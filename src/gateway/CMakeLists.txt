bloomgate_module(gateway PUBLIC bloomgate_keyset PRIVATE PkgConfig::re2)
