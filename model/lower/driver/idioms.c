/* Runs of nodes that an exporter writes for something that changes nothing. */
#include "model/lower/driver/driver.h"

/* The node that makes one of `node`'s inputs, if it is of that type. `node` may be NULL. */
static const struct model_node *fed_by(const struct model_node *node, size_t index,
                                       const char *op_type)
{
    const struct model_tensor *input = node ? model_node_input(node, index) : NULL;
    return input && input->producer && model_node_is(input->producer, op_type) ? input->producer
                                                                               : NULL;
}

/*
 * After a global average pool of channels-last data, as in ConvNeXt and Swin, PyTorch gives the
 * result other strides with as_strided(). Its default exporter spells that as a Loop that makes
 * indices, and a Gather of them from the flattened mean.
 */
const struct model_tensor *idiom_source(const struct model_node *node)
{
    if (!model_node_is(node, "Gather"))
        return NULL;
    const struct model_node *mean = fed_by(fed_by(node, 0, "Reshape"), 0, "ReduceMean");
    const struct model_node *loop = fed_by(fed_by(node, 1, "Add"), 0, "Loop");
    return mean && fed_by(loop, 3, "SequenceEmpty") ? mean->outputs[0] : NULL;
}

void lower_idiom(struct lowering *lowering)
{
    struct lowered mean = slot_computed(lowering, idiom_source(lowering->node));
    struct shape shape = lowered_shape(&mean);
    if (shape.rank < 3 || shape_product(&shape, shape.rank - 2, shape.rank) != 1)
        graph_fail(lowering->graph, EBB_INVALID, "its indices come from a Loop");
    output_as_held(lowering, 0, &mean);
}
