# The exact solvers' back end. It is loaded on first use, so that no other run pays for CBC in RSS.
option(EBB_CBC "Build the milp and lp-round solvers where CBC is installed" ON)
if(EBB_CBC)
  pkg_check_modules(CBC QUIET IMPORTED_TARGET cbc)
endif()
if(NOT EBB_CBC OR NOT CBC_FOUND)
  return()
endif()

add_library(ebbcbc MODULE cbc.c)
set_target_properties(ebbcbc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
ebb_expose_folder(ebbcbc planner)
ebb_expose_folder(ebbcbc base)
target_link_libraries(ebbcbc PRIVATE PkgConfig::CBC)

# Programs in the build folder find it there. RPATH, unlike RUNPATH, also serves their libraries.
foreach(library ebb_planner_archive ebbplanner ebbplanner_static ebbtrain ebbtrain_static)
  target_link_options(${library} INTERFACE
                      "$<BUILD_INTERFACE:LINKER:--disable-new-dtags,-rpath,${PROJECT_BINARY_DIR}>")
endforeach()
