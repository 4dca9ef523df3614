# The Python package. With PYTHONPATH set to this folder's twin in the build, it uses that build.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ebbtrain/*.py ebbtrain/py.typed)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ebbtrain/lib)
foreach(file ${files})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${CMAKE_CURRENT_BINARY_DIR}/${file} SYMBOLIC)
endforeach()
set(soname libebbtrain.so.${PROJECT_VERSION_MAJOR})
file(CREATE_LINK ${PROJECT_BINARY_DIR}/${soname} ${CMAKE_CURRENT_BINARY_DIR}/ebbtrain/lib/${soname}
     SYMBOLIC)

# For Debian's package. pip takes these files itself, as pyproject.toml says.
if(EBB_INSTALL)
  install(FILES ${files} DESTINATION lib/python3/dist-packages/ebbtrain
          COMPONENT python3-ebbtrain EXCLUDE_FROM_ALL)
endif()
