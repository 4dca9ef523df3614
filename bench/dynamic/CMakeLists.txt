# A project of its own, which bench/pilot builds and runs.
cmake_minimum_required(VERSION 3.16)
project(bench_pilot LANGUAGES C)
set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)

add_subdirectory(../.. ebbtrain EXCLUDE_FROM_ALL)
add_executable(bench_pilot bench_pilot.c)
target_link_libraries(bench_pilot PRIVATE ebb_runtime_train_archive)
