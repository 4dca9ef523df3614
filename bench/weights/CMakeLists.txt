# A project of its own, which bench/quantized builds and runs.
cmake_minimum_required(VERSION 3.16)
project(bench_weights LANGUAGES C)
set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)

add_subdirectory(../.. ebbtrain EXCLUDE_FROM_ALL)
add_executable(bench_weights bench_weights.c)
target_link_libraries(bench_weights PRIVATE ebb_ops_archive)
add_executable(bench_products bench_products.c)
target_link_libraries(bench_products PRIVATE ebb_ops_archive)
