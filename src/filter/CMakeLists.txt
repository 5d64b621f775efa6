bloomgate_module(filter PUBLIC bloomgate_base)
