/* NUMA nodes: what the host has, and where --numa puts memory and threads. */
#ifndef RUNTIME_ENGINE_BOARD_TOPOLOGY_H
#define RUNTIME_ENGINE_BOARD_TOPOLOGY_H

#include "base/pool.h"

#include <stdbool.h>

#define MAX_NUMA_NODES 64

/* All zeros inherits the system's policy. */
struct topology {
    int nodes;         /* 0 without NUMA */
    bool emulated;     /* the nodes share their cores */
    int memory_policy; /* an MPOL_ value */
    unsigned long node_mask;
    bool confines_threads;
    cpu_set_t cpus;
};

/*
 * `request` is NULL, "interleave" or a node's number. It places nothing unless the nodes are real:
 * a Pi's are emulated, and already interleaved to advantage.
 */
ebb_status topology_open(const char *request, struct topology *topology, ebb_error *error);

static inline bool topology_is_real(const struct topology *topology)
{
    return topology->nodes > 1 && !topology->emulated;
}

/* For memory not yet touched. A container may forbid it, which costs only speed. */
void topology_place_memory(const struct topology *topology, void *memory, size_t bytes);

/* The calling thread works too, and gets its own cores back afterwards. */
void topology_enter(const struct topology *topology, cpu_set_t *before);
void topology_leave(const struct topology *topology, const cpu_set_t *before);

#endif
