# Built on request: cmake --build build --target bench_planner
add_executable(bench_planner EXCLUDE_FROM_ALL bench_planner.c
                                              ${PROJECT_SOURCE_DIR}/tests/planner/networks.c)
ebb_expose_folder(bench_planner tests)
target_link_libraries(bench_planner PRIVATE ebb_planner_archive)
