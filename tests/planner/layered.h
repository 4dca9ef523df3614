/*
 * Irregular layered graphs, of the kind that work on rematerialization uses as a stand-in for
 * inference graphs: layers of uneven width, dense edges between neighbouring layers, long skips,
 * and a random topological order. The planner's benchmark uses them too.
 */
#ifndef TESTS_PLANNER_LAYERED_H
#define TESTS_PLANNER_LAYERED_H

#include <ebbtrain/planner.h>

/*
 * Task i writes tensor i. From 250 to 1,000 nodes there are 4 to 6 edges a node. The same arguments
 * give the same graph on any machine. Aborts if memory runs out.
 */
ebb_problem *layered_problem(unsigned nodes, uint64_t seed);

#endif
