# What `cmake --install` puts in place. The optional modules are components of their own, so that
# their packages alone depend on CBC and MPI.
include(CMakePackageConfigHelpers)

set(EBB_SYSTEMD_DIR lib/systemd/system CACHE STRING "Where the units go, under the prefix")
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(staged ${PROJECT_BINARY_DIR}/staged)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ebbtrain)

# ---- Libraries ----

set_target_properties(ebbtrain ebbplanner PROPERTIES INSTALL_RPATH $ORIGIN/ebbtrain)
install(TARGETS ebbtrain ebbplanner EXPORT ebbtrain
        LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ebbtrain
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ebbtrain TYPE INCLUDE)

foreach(module ebbhttp ebbxml ebbyaml ebbwebp)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ebbtrain COMPONENT ebbtrain)
  endif()
endforeach()
foreach(module cbc mpi)
  if(TARGET ebb${module})
    install(TARGETS ebb${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/ebbtrain
                                         COMPONENT ebbtrain-${module})
  endif()
endforeach()

install(EXPORT ebbtrain NAMESPACE ebbtrain:: FILE ebbtrain-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ebbtrain)
write_basic_package_version_file(${staged}/ebbtrain-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${staged}/ebbtrain-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ebbtrain)

# `cmake --install --prefix` chooses the prefix last, so the files that name it are filled in then.
function(ebb_install_filled template name destination)
  set(code "set(PROJECT_VERSION ${PROJECT_VERSION})\nset(library ${ARGN})\n")
  foreach(folder BINDIR LIBDIR INCLUDEDIR)
    string(APPEND code "get_filename_component(${folder} \"${CMAKE_INSTALL_${folder}}\" ABSOLUTE
                        BASE_DIR \"\${CMAKE_INSTALL_PREFIX}\")\n")
  endforeach()
  install(CODE "${code}
    file(READ \"${template}\" text)
    string(REPLACE \"=/usr/bin/ebb\" \"=\${BINDIR}/ebb\" text \"\${text}\")
    string(CONFIGURE \"\${text}\" text @ONLY)
    file(WRITE \"${staged}/${name}\" \"\${text}\")")
  install(FILES ${staged}/${name} DESTINATION ${destination})
endfunction()

foreach(library ebbtrain ebbplanner)
  ebb_install_filled(${packaging}/library.pc.in ${library}.pc ${CMAKE_INSTALL_LIBDIR}/pkgconfig
                     ${library})
endforeach()
install(FILES ${packaging}/man/libebbtrain.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
install(FILES README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

# ---- Programs ----

if(TARGET ebbtrain_command)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(ebbtrain_command PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries}/ebbtrain
                                                    BUILD_RPATH ${PROJECT_BINARY_DIR})
  install(TARGETS ebbtrain_command)
  install(FILES ${packaging}/man/ebbtrain.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES ${packaging}/completion.bash RENAME ebbtrain
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

if(TARGET ebbtraind)
  install(TARGETS ebbtraind)
  install(FILES ${packaging}/man/ebbtraind.8 DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
  foreach(unit ebbtraind.service ebbtraind.socket)
    ebb_install_filled(${PROJECT_SOURCE_DIR}/systemd/${unit} ${unit} ${EBB_SYSTEMD_DIR})
  endforeach()
  install(FILES systemd/ebbtrain.sysusers RENAME ebbtrain.conf DESTINATION lib/sysusers.d)
endif()
