/* A partition, as the engine sees it. */
#include "base/sizes.h"
#include "runtime/cluster/split/partition.h"

static ebb_status cut_graph(const void *partition, int64_t batch, struct graph *graph,
                            ebb_error *error)
{
    return partition_apply(partition, batch, graph, error);
}

static bool cut_tensor(const void *context, uint32_t tensor, struct tensor *box, int *axis)
{
    const struct partition *partition = context;
    *axis = MAX(partition->holdings[tensor].axis, 0);
    return partition_held_box(partition, tensor, partition->rank, box);
}

struct portion partition_portion(const struct partition *partition)
{
    return (struct portion){partition, cut_graph, cut_tensor};
}
