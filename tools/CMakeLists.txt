# The ebbtrain command. It sees the public headers, base and jansson, and nothing else.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/tools/daemon/")
add_executable(ebbtrain_command ${sources})
set_target_properties(ebbtrain_command PROPERTIES OUTPUT_NAME ebbtrain)
ebb_expose_folder(ebbtrain_command tools)

# Every mapped library counts against the budget, so ours is linked in and unused ones are dropped.
target_link_libraries(ebbtrain_command PRIVATE ebbtrain_static ebb_base_archive PkgConfig::JANSSON)
target_link_options(ebbtrain_command PRIVATE LINKER:--as-needed)

# The daemon starts that command and reads its table of flags, but links no training code.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS daemon/*.c flags/*.c service/*.c)
add_executable(ebbtraind ${sources} console.c)
ebb_expose_folder(ebbtraind tools)
target_compile_definitions(ebbtraind PRIVATE EBB_VERSION="${PROJECT_VERSION}")
target_link_libraries(ebbtraind PRIVATE ebb_base_archive PkgConfig::JANSSON PkgConfig::SYSTEMD)
target_link_options(ebbtraind PRIVATE LINKER:--as-needed)
