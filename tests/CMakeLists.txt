# Each tests/<folder>/test_<name>.c is the program and the ctest test <folder>_<name>. The folder's
# other C files are shared by its programs.
pkg_check_modules(CUNIT REQUIRED IMPORTED_TARGET cunit)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(test_support STATIC support/test.c)
ebb_expose_folder(test_support tests)
target_compile_definitions(test_support PRIVATE FIXTURE_DIR="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(test_support PUBLIC PkgConfig::CUNIT ebb_base_archive)

add_library(test_graph_support STATIC support/evaluate.c support/op_check.c)
target_link_libraries(test_graph_support PUBLIC test_support ebb_ops_archive)

# The tests of the command find it, and the examples, in this folder. An emulated test can only start
# it through the emulator.
set(programs_dir ${PROJECT_BINARY_DIR})
if(CMAKE_CROSSCOMPILING_EMULATOR)
  set(programs_dir ${PROJECT_BINARY_DIR}/emulated)
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR "' '" emulator)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ebbtrain
       "#!/bin/sh\nexec '${emulator}' '${PROJECT_BINARY_DIR}/ebbtrain' \"$@\"\n")
  file(COPY ${CMAKE_CURRENT_BINARY_DIR}/ebbtrain DESTINATION ${programs_dir}
       FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
endif()

function(ebb_add_tests folder)
  file(GLOB programs CONFIGURE_DEPENDS ${folder}/test_*.c)
  file(GLOB shared CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER shared EXCLUDE REGEX "/test_[^/]*$")
  if(shared)
    add_library(${folder}_test_helpers STATIC ${shared})
    target_link_libraries(${folder}_test_helpers PUBLIC test_support ${ARGN})
    set(helpers ${folder}_test_helpers)
  endif()
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    string(REGEX REPLACE "^test" ${folder} name ${name})
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${helpers} test_support ${ARGN})
    if(NOT folder STREQUAL ops) # optimizing them takes longer than running them
      target_compile_options(${name} PRIVATE -O0)
    endif()
    add_test(NAME ${name} COMMAND ${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 600
                                            ENVIRONMENT EBB_BUILD_DIR=${programs_dir})
  endforeach()
endfunction()

ebb_add_tests(base)
ebb_add_tests(graph test_graph_support)
ebb_add_tests(ops test_graph_support ebb_data_archive)
ebb_add_tests(planner ebb_planner_archive)
ebb_add_tests(io test_graph_support ebb_data_archive)
ebb_add_tests(runtime ebb_runtime_train_archive)
ebb_add_tests(tools ebb_runtime_fit_archive)
target_sources(runtime_test_helpers PRIVATE ops/model_text.c)
target_sources(tools_test_helpers PRIVATE ops/model_text.c io/onnx_text.c)
# It is the longest by far, so it starts first.
set_tests_properties(tools_cluster PROPERTIES COST 1000)
target_sources(tools_daemon_disk PRIVATE ../tools/service/disk.c)
target_include_directories(tools_daemon_disk PRIVATE ${PROJECT_SOURCE_DIR})
if(TARGET ebbmpi)
  pkg_check_modules(MPI REQUIRED IMPORTED_TARGET ompi-c)
  add_executable(mpi_host programs/mpi_host.c)
  target_link_libraries(mpi_host PRIVATE ebbtrain PkgConfig::MPI)
  add_dependencies(tools_cluster_library mpi_host)
endif()

# In these, the library's calls to the system go by way of the wrappers in faults/.
file(STRINGS faults/wrapped.txt wrapped)
list(TRANSFORM wrapped PREPEND LINKER:--undefined=__wrap_ OUTPUT_VARIABLE wrappers)
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
ebb_add_tests(faults ebb_runtime_fit_archive)
target_link_options(faults_test_helpers INTERFACE ${wrapped} ${wrappers})

if(TARGET ebb_prover)
  ebb_add_tests(prover ebb_prover)
else()
  add_executable(prover_absent programs/prover_absent.c)
  target_link_libraries(prover_absent PRIVATE test_support)
  add_test(NAME prover_absent COMMAND prover_absent)
endif()

# Python cannot load a library that was built for a sanitizer or for another processor.
if(NOT EBB_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  find_program(EBB_PYTHON python3 HINTS /usr/bin) # the system's, which has Debian's NumPy
  add_test(NAME python COMMAND ${EBB_PYTHON} -B -m unittest discover -s ${CMAKE_CURRENT_SOURCE_DIR}/python)
  set_tests_properties(python PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "EBB_BUILD_DIR=${PROJECT_BINARY_DIR};PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()

# libFuzzer links these, as their first comments say. They are compiled here so that they keep working.
file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.c)
add_library(fuzz_targets OBJECT ${fuzz_targets})
target_link_libraries(fuzz_targets PRIVATE ebb_data_archive)
