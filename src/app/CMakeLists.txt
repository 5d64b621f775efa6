bloomgate_module(app PUBLIC bloomgate_admin PRIVATE CLI11::CLI11)
