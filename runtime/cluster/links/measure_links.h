/* Measuring every link, as a step uses it: both ways at once, and moved by the thread. */
#ifndef RUNTIME_CLUSTER_LINKS_MEASURE_LINKS_H
#define RUNTIME_CLUSTER_LINKS_MEASURE_LINKS_H

#include "planner/mapping/mapping.h"
#include "runtime/cluster/links/links.h"

/* All ranks call it together. Sets figures[peer]. `ring` outlives the links. */
ebb_status measure_links(struct links *links, char *ring, uint64_t ring_bytes,
                         struct mapping_link *figures, ebb_error *error);

#endif
