# The network, for `pull` and hf: names.
ebb_add_module(ebbhttp http.c "libcurl;libcrypto" USES model
               LOADED_BY ebb_model_archive ebbtrain ebbtrain_static)
if(TARGET ebbhttp)
  target_compile_definitions(ebbhttp PRIVATE EBB_VERSION="${PROJECT_VERSION}")
  foreach(library ebb_model_archive ebbtrain ebbtrain_static)
    add_dependencies(${library} ebbhttp)
  endforeach()
endif()
