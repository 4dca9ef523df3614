/* Telling the other boards what rank 0 alone knows, such as what its checkpoint says. */
#include "runtime/cluster/cluster.h"

#include "model/handle.h"

ebb_status ebb_cluster_broadcast(ebb_cluster *cluster, uint64_t *value, ebb_error *error)
{
    if (!cluster || !value)
        return fail_null(error);
    if (cluster->rank > 0)
        return links_receive(cluster->links, 0, value, sizeof *value, error);
    return links_send(cluster->links, cluster_others(cluster), value, sizeof *value, error);
}
