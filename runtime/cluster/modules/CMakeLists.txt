# The transport between boards.
option(EBB_MPI "Build --cluster where Open MPI is installed" ON)
if(EBB_MPI)
  ebb_add_module(ebbmpi mpi.c ompi-c USES runtime/cluster
                 LOADED_BY ebb_runtime_train_archive ebbtrain ebbtrain_static)
endif()
if(TARGET ebbmpi)
  add_dependencies(ebbtrain_static ebbmpi) # so that building the command is enough
endif()
