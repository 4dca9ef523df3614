# The exact solvers' back end.
option(EBB_CBC "Build the milp and lp-round solvers where CBC is installed" ON)
if(EBB_CBC)
  ebb_add_module(ebbcbc cbc.c cbc USES planner base
                 LOADED_BY ebb_planner_archive ebbplanner ebbplanner_static ebbtrain ebbtrain_static)
endif()
