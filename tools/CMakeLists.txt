# The ebbtrain command. Of the library it sees the public headers, base, the options, text and fit.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/tools/daemon/")
add_executable(ebbtrain_command ${sources})
set_target_properties(ebbtrain_command PROPERTIES OUTPUT_NAME ebbtrain)
target_compile_options(ebbtrain_command PRIVATE $<$<CONFIG:Release>:-Os>)
foreach(folder tools base options runtime/text runtime/fit)
  ebb_expose_folder(ebbtrain_command ${folder})
endforeach()

# Every mapped library counts against the budget, so ours is linked in and unused ones are dropped.
add_library(ebb_without_headers INTERFACE)
target_link_libraries(ebb_without_headers INTERFACE $<LINK_ONLY:ebb_runtime_fit_archive>)
target_link_libraries(ebbtrain_command PRIVATE ebb_without_headers PkgConfig::JANSSON)
# Symbols are bound at the start, or each first call would read the libraries' tables in again.
target_link_options(ebbtrain_command PRIVATE LINKER:--as-needed LINKER:-z,now
                    $<TARGET_PROPERTY:ebbtrain_static,INTERFACE_LINK_OPTIONS>) # finds the modules

# The daemon starts that command and reads its table of flags, and books its writes. It links no training code.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS daemon/*.c service/*.c)
add_executable(ebbtraind ${sources} console.c)
ebb_expose_folder(ebbtraind tools)
target_compile_definitions(ebbtraind PRIVATE EBB_VERSION="${PROJECT_VERSION}")
target_link_libraries(ebbtraind PRIVATE ebb_options_archive ebb_runtime_text_archive ebb_io_archive
                                        PkgConfig::SYSTEMD)
target_link_options(ebbtraind PRIVATE LINKER:--as-needed)
