/* Generous estimates of the room that a step needs, for a budget in which it cannot be sized. */
#ifndef RUNTIME_ENGINE_COMPILE_ESTIMATE_H
#define RUNTIME_ENGINE_COMPILE_ESTIMATE_H

#include "model/census.h"
#include "runtime/engine/compile/program.h"

/* For a model whose graph does not fit. */
uint64_t estimate_room_by_census(const struct census *census, const struct step_request *request,
                                 const struct ebb_options *options);

/* For a program whose graph fits, and whose tasks do not. */
uint64_t estimate_room_by_graph(const struct program *program, const struct ebb_options *options);

#endif
