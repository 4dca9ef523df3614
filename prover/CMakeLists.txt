# ebbtrain-prover, where Z3 is installed. It reads the table of rules; no library links it.
find_path(Z3_INCLUDE_DIR z3.h)
find_library(Z3_LIBRARY z3)
if(NOT Z3_INCLUDE_DIR OR NOT Z3_LIBRARY)
  message(STATUS "Z3 is missing, so ebbtrain-prover is not built: install libz3-dev")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(ebb_prover STATIC ${sources})
ebb_expose_folder(ebb_prover prover)
target_include_directories(ebb_prover SYSTEM PRIVATE ${Z3_INCLUDE_DIR})
target_link_libraries(ebb_prover PUBLIC ebb_ops_archive PRIVATE ${Z3_LIBRARY})

add_executable(ebbtrain_prover main.c)
set_target_properties(ebbtrain_prover PROPERTIES OUTPUT_NAME ebbtrain-prover)
target_link_libraries(ebbtrain_prover PRIVATE ebb_prover)
