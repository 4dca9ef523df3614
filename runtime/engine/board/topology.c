#include "runtime/engine/board/topology.h"

#include <numa.h>
#include <numaif.h>
#include <stdlib.h>
#include <string.h>

static void cpus_of_node(int node, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    struct bitmask *mask = numa_allocate_cpumask();
    if (numa_node_to_cpus(node, mask) == 0)
        for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (numa_bitmask_isbitset(mask, cpu))
                CPU_SET(cpu, cpus);
    numa_free_cpumask(mask);
}

/* Returns the nodes that this process may use. */
static unsigned long survey(struct topology *topology)
{
    /* numa_available() reports success under a seccomp filter, so ask the kernel too. */
    if (numa_available() < 0 || get_mempolicy(NULL, NULL, 0, NULL, 0) != 0)
        return 0;
    unsigned long present = 0;
    cpu_set_t seen, cpus, shared;
    CPU_ZERO(&seen);
    for (int node = 0; node <= numa_max_node() && node < MAX_NUMA_NODES; node++) {
        if (!numa_bitmask_isbitset(numa_all_nodes_ptr, (unsigned)node))
            continue;
        present |= 1UL << node;
        topology->nodes++;
        cpus_of_node(node, &cpus);
        CPU_AND(&shared, &seen, &cpus);
        topology->emulated |= CPU_COUNT(&shared) > 0;
        CPU_OR(&seen, &seen, &cpus);
    }
    return present;
}

ebb_status topology_open(const char *request, struct topology *topology, ebb_error *error)
{
    *topology = (struct topology){0};
    unsigned long present = survey(topology);
    if (!request)
        return EBB_OK;
    bool interleaves = strcmp(request, "interleave") == 0;
    char *end;
    long node = strtol(request, &end, 10);
    if (!interleaves && (end == request || *end || node < 0 || node >= MAX_NUMA_NODES ||
                         !((present ? present : 1) >> node & 1)))
        return fail(error, EBB_INVALID,
                    "--numa is \"%s\", and must be \"interleave\" or the number of a node; this "
                    "host has %d",
                    request, topology->nodes);
    if (!topology_is_real(topology))
        return EBB_OK;
    topology->memory_policy = interleaves ? MPOL_INTERLEAVE : MPOL_PREFERRED;
    topology->node_mask = interleaves ? present : 1UL << node;
    cpu_set_t allowed;
    if (!interleaves && sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        cpus_of_node((int)node, &topology->cpus);
        CPU_AND(&topology->cpus, &topology->cpus, &allowed);
        topology->confines_threads = CPU_COUNT(&topology->cpus) > 0;
    }
    return EBB_OK;
}

void topology_place_memory(const struct topology *topology, void *memory, size_t bytes)
{
    if (topology->node_mask)
        mbind(memory, bytes, topology->memory_policy, &topology->node_mask, MAX_NUMA_NODES + 1, 0);
}

void topology_enter(const struct topology *topology, cpu_set_t *before)
{
    if (topology->confines_threads && sched_getaffinity(0, sizeof *before, before) == 0)
        sched_setaffinity(0, sizeof topology->cpus, &topology->cpus);
}

void topology_leave(const struct topology *topology, const cpu_set_t *before)
{
    if (topology->confines_threads)
        sched_setaffinity(0, sizeof *before, before);
}
