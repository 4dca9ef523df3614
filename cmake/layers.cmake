# One target for each source folder, and the libraries made of them.

# Makes `folder` includable, as "folder/file.h", by `target` and by whatever links it. The include
# path holds a link to that folder alone, so including a folder that is not in USES fails the build.
function(ebb_expose_folder target folder)
  string(REPLACE / _ name ${folder})
  set(path ${PROJECT_BINARY_DIR}/layers/${name})
  get_filename_component(parent ${path}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${path}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${path} ${PROJECT_SOURCE_DIR}/include)
endfunction()

# ebb_<folder> is its objects, as in ebb_runtime_engine. ebb_<folder>_archive adds all below it, for
# tests to link.
function(ebb_add_layer folder)
  cmake_parse_arguments(layer "" "" "USES;LIBRARIES" ${ARGN})
  string(REPLACE / _ target ebb_${folder})
  list(TRANSFORM layer_USES REPLACE / _)
  list(TRANSFORM layer_USES PREPEND ebb_)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "/${folder}/modules/")
  add_library(${target} OBJECT ${sources})
  ebb_expose_folder(${target} ${folder})
  target_link_libraries(${target} PUBLIC ${layer_USES} PRIVATE ${layer_LIBRARIES})
  set_target_properties(${target} PROPERTIES EBB_LIBRARIES "${layer_LIBRARIES}")

  list(TRANSFORM layer_USES APPEND _archive)
  add_library(${target}_archive STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:${target}>)
  ebb_expose_folder(${target}_archive ${folder})
  target_link_libraries(${target}_archive PUBLIC ${layer_USES} ${layer_LIBRARIES})
endfunction()

# <name> is the shared library and <name>_static the static one. The latter is one object with its
# hidden symbols made local, so that only ebb_ names can meet a program's own.
function(ebb_add_library name)
  string(REPLACE / _ folders "${ARGN}")
  foreach(folder ${folders})
    get_target_property(own ebb_${folder} EBB_LIBRARIES)
    list(APPEND libraries ${own})
    list(APPEND layers ebb_${folder})
    list(APPEND objects $<TARGET_OBJECTS:ebb_${folder}>)
  endforeach()

  add_library(${name} SHARED ${objects})
  target_link_libraries(${name} PRIVATE ${libraries})
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--as-needed
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/packaging/symbols.map)
  # A library with a RUNPATH ignores its program's RPATH, so its own must lead to the modules.
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR}
                                           BUILD_RPATH ${PROJECT_BINARY_DIR})

  set(merged ${PROJECT_BINARY_DIR}/${name}_merged.o)
  add_custom_command(OUTPUT ${merged}
                     COMMAND ${CMAKE_LINKER} -r -o ${merged} ${objects}
                     COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
                     DEPENDS ${layers} ${objects}
                     COMMAND_EXPAND_LISTS VERBATIM)
  add_library(${name}_static STATIC ${merged})
  target_link_libraries(${name}_static INTERFACE ${libraries})
  set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)

  foreach(target ${name} ${name}_static)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    add_library(ebbtrain::${target} ALIAS ${target})
  endforeach()
endfunction()

# A library that is loaded on first use, so that no other run pays for `package` in RSS. It is left
# out where pkg-config lacks that. It may include the folders in USES, and LOADED_BY loads it.
function(ebb_add_module name source package)
  cmake_parse_arguments(module "" "" "USES;LOADED_BY" ${ARGN})
  pkg_check_modules(${name}_package QUIET IMPORTED_TARGET ${package})
  if(NOT ${name}_package_FOUND)
    return()
  endif()
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(${name} PRIVATE PkgConfig::${name}_package)
  foreach(folder ${module_USES})
    ebb_expose_folder(${name} ${folder})
  endforeach()

  # Programs in the build folder find it there. RPATH, unlike RUNPATH, also serves their libraries.
  # One that is installed has a BUILD_RPATH instead, since installing removes only that.
  set(stays "$<NOT:$<BOOL:$<TARGET_PROPERTY:INSTALL_RPATH>>>")
  set(search "LINKER:--disable-new-dtags$<${stays}:,-rpath,${PROJECT_BINARY_DIR}>")
  foreach(library ${module_LOADED_BY})
    target_link_options(${library} INTERFACE "$<BUILD_INTERFACE:${search}>")
  endforeach()
endfunction()
