# The transport between boards. It is loaded on first use, so that no other run pays for MPI in RSS.
option(EBB_MPI "Build --cluster where Open MPI is installed" ON)
if(EBB_MPI)
  pkg_check_modules(MPI QUIET IMPORTED_TARGET ompi-c)
endif()
if(NOT EBB_MPI OR NOT MPI_FOUND)
  return()
endif()

add_library(ebbmpi MODULE mpi.c)
set_target_properties(ebbmpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
ebb_expose_folder(ebbmpi runtime)
target_link_libraries(ebbmpi PRIVATE PkgConfig::MPI)

# Programs in the build folder find it there. RPATH, unlike RUNPATH, also serves their libraries.
foreach(library ebb_runtime_archive ebbtrain ebbtrain_static)
  target_link_options(${library} INTERFACE
                      "$<BUILD_INTERFACE:LINKER:--disable-new-dtags,-rpath,${PROJECT_BINARY_DIR}>")
endforeach()
add_dependencies(ebbtrain_static ebbmpi) # so that building the command is enough
