/* Runs the table of rewrite rules over a graph. */
#include "ops/rules.h"

#include "ops/nn/epilogue.h"
#include "ops/rules/rule.h"

#include <stdlib.h>
#include <string.h>

/* Each goes over the whole graph before the next. */
static const rewrite_rule rules[] = {
    fuse_bias,
    fuse_residual,
    fuse_clamp,
};

struct node *open_epilogue(const struct rewriting *rewriting, const struct value *value)
{
    if (!value->producer || rewriting->uses[value->index] != 1)
        return NULL;
    const struct clamp *clamp = node_clamp(value->producer);
    return clamp && !clamp_is_active(*clamp) ? value->producer : NULL;
}

void absorb_producer(struct node *node, const struct node *producer)
{
    struct node absorbed = *producer;
    memcpy(absorbed.outputs, node->outputs, sizeof absorbed.outputs);
    *node = absorbed;
}

void rules_apply(struct graph *graph, struct value *const *kept, int kept_count)
{
    graph_prune(graph, kept, kept_count);
    for (size_t i = 0; i < COUNT_OF(rules) && !graph_failed(graph); i++) {
        struct rewriting rewriting = {graph, graph_count_uses(graph)};
        if (!rewriting.uses)
            return;
        for (int k = 0; k < kept_count; k++)
            rewriting.uses[kept[k]->index]++;
        for (size_t n = 0; n < graph->nodes.count; n++)
            rules[i](&rewriting, graph->nodes.items[n]);
        free(rewriting.uses);
        graph_prune(graph, kept, kept_count);
    }
}
