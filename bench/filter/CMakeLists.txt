# Not built by default, since it needs libbloom-dev: cmake --build build --target bench_filter
add_executable(bench_filter main.cpp)
target_link_libraries(bench_filter PRIVATE bloomgate_filter bloom)
