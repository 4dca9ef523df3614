#include <ebbtrain/planner.h>
