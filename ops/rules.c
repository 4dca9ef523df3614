/* Runs the table of rewrite rules over a graph. */
#include "ops/rules.h"

#include "base/sizes.h"
#include "ops/rules/rule.h"

#include <stdlib.h>
#include <string.h>

/*
 * Each goes over the whole graph before the next. Epilogues are filled late, but for the bias. Plan
 * files hold the indices, so a new rule goes last.
 */
static const struct rule *const rules[] = {
    &rule_fuse_norm,          &rule_fuse_gelu,       &rule_fuse_swish,
    &rule_fuse_gate,          &rule_fuse_bias,       &rule_fuse_softmax,
    &rule_fuse_nan_guard,     &rule_fold_batch_norm, &rule_split_concat,
    &rule_fuse_residual,      &rule_fuse_clamp,      &rule_fuse_attention,
    &rule_narrow_rows,        &rule_fuse_rotary,     &rule_fuse_norm_activation,
    &rule_fuse_conv_gradient, &rule_fuse_norm_sums,  &rule_fuse_prologue,
    &rule_fuse_adapter,       &rule_join_layers,     &rule_fuse_gradient_sum,
};

_Static_assert(COUNT_OF(rules) <= 32, "each rule has a bit in a graph's masks");

const struct rule *rule_at(size_t index)
{
    return index < COUNT_OF(rules) ? rules[index] : NULL;
}

/* The list is built anew, so that what a rule adds lands before the node that it rewrites. */
static void rewrite_nodes(const struct rule *rule, struct rewriting *rewriting)
{
    struct graph *graph = rewriting->graph;
    struct node **nodes = graph->nodes.items;
    size_t count = graph->nodes.count;
    const char *name = graph->current_name;
    for (size_t n = 0; rule->survey && n < count; n++)
        rule->survey(rewriting, nodes[n]);
    memset(&graph->nodes, 0, sizeof graph->nodes);
    for (size_t n = 0; n < count && !graph_failed(graph); n++) {
        graph->current_name = nodes[n]->name;
        rewriting->later = nodes + n + 1;
        rewriting->later_count = count - n - 1;
        rule->rewrite(rewriting, nodes[n]);
        if (!vector_push(&graph->nodes, nodes[n]))
            graph_fail(graph, EBB_NO_MEMORY, "out of memory");
    }
    graph->current_name = name;
    free(nodes);
}

static void apply(struct graph *graph, struct value *const *kept, int kept_count, bool is_late)
{
    graph_prune(graph, kept, kept_count);
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        if (rules[i]->is_late != is_late)
            continue;
        struct rewriting rewriting = {graph, graph_count_uses(graph), graph->values.count, kept,
                                      kept_count};
        if (!rewriting.uses)
            return;
        for (int k = 0; k < kept_count; k++)
            rewriting.uses[kept[k]->index]++;
        rewriting.is_on = rules[i]->is_default != (graph->flipped_rules >> i & 1);
        rewrite_nodes(rules[i], &rewriting);
        graph->matched_rules |= (uint32_t)rewriting.has_matched << i;
        free(rewriting.uses);
        graph_prune(graph, kept, kept_count);
    }
}

void rules_apply(struct graph *graph, struct value *const *kept, int kept_count)
{
    apply(graph, kept, kept_count, false);
}

void rules_apply_late(struct graph *graph, struct value *const *kept, int kept_count)
{
    apply(graph, kept, kept_count, true);
}
