add_executable(bench_floor main.cpp)
