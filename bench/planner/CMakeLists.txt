# A project of its own: cmake -S bench/planner -B build/bench && cmake --build build/bench
cmake_minimum_required(VERSION 3.16)
project(bench_planner LANGUAGES C)
set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)

add_subdirectory(../.. ebbtrain EXCLUDE_FROM_ALL)
add_executable(bench_planner bench_planner.c ../../tests/planner/networks.c
                             ../../tests/planner/layered.c)
target_include_directories(bench_planner PRIVATE ../..)
target_link_libraries(bench_planner PRIVATE ebb_planner_archive)

add_executable(reference_solver reference_solver.c ../../tests/planner/layered.c)
target_include_directories(reference_solver PRIVATE ../..)
target_link_libraries(reference_solver PRIVATE ebb_planner_archive)

add_executable(bench_mapping bench_mapping.c ../../tests/planner/clusters.c)
target_include_directories(bench_mapping PRIVATE ../..)
target_link_libraries(bench_mapping PRIVATE ebb_planner_archive)
