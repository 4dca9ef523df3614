# One program for each file, linked with the shared library as a user's would be.
if(EBB_TESTS)
  file(GLOB sources CONFIGURE_DEPENDS *.c)
  foreach(source ${sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ebbtrain)
  endforeach()
endif()
