/* `ebbtrain plan MODEL --boards FILE`: what a cluster would do with a step. */
#ifndef TOOLS_BOARDS_PLAN_H
#define TOOLS_BOARDS_PLAN_H

#include "runtime/fit/setup/setup.h"

ebb_status boards_plan(struct setup *setup, ebb_error *error);

#endif
