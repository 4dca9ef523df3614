#include "model/lower/flow/listing.h"

#include "model/lower/driver/driver.h"

/* ---- What is needed ---- */

bool node_is_needed(const bool *is_needed, const struct model_node *node)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && is_needed[node->outputs[i]->index])
            return true;
    return false;
}

static void mark_body_outputs(const struct model_node *node, bool *is_needed)
{
    for (size_t a = 0; a < node->attribute_count; a++) {
        const struct model_body *body = node->attributes[a].body;
        for (size_t i = 0; body && i < body->output_count; i++)
            if (!model_node_is(node, "If") ||
                (i < node->output_count && node->outputs[i] && is_needed[node->outputs[i]->index]))
                is_needed[body->outputs[i].tensor->index] = true;
    }
}

void mark_needed(const struct model *model, struct model_tensor *const *outputs,
                 size_t output_count, bool *is_needed)
{
    for (size_t i = 0; i < output_count; i++)
        is_needed[outputs[i]->index] = true;
    for (size_t n = model->nodes.count; n-- > 0;) {
        const struct model_node *node = model->nodes.items[n];
        if (!node_is_needed(is_needed, node))
            continue;
        const struct model_tensor *source = idiom_source(node);
        if (source)
            is_needed[source->index] = true;
        for (size_t i = 0; !source && i < node->input_count; i++)
            if (node->inputs[i])
                is_needed[node->inputs[i]->index] = true;
        mark_body_outputs(node, is_needed);
    }
}

/* ---- Instructions, and the lifetimes of what they read and write ---- */

struct lister {
    const struct model *model;
    struct listing *listing;
    uint32_t *first_nodes; /* by body, from 1; the main graph's is 0 */
    uint32_t *next_nodes;  /* by node: the next of the same body */
    uint32_t loop;
    ebb_error *error;
};

static uint32_t here(const struct lister *lister)
{
    return (uint32_t)lister->listing->code.count;
}

static ebb_status emit(struct lister *lister, struct instruction instruction,
                       enum instruction_kind kind)
{
    instruction.kind = kind;
    instruction.loop = lister->loop;
    return vector_push(&lister->listing->code, instruction) ? EBB_OK : fail_memory(lister->error);
}

/* These four speak of the instruction that is emitted next. */
static void note_read(struct lister *lister, const struct model_tensor *tensor)
{
    if (tensor)
        lister->listing->registers.items[tensor->index].last = here(lister);
}

static void note_written(struct lister *lister, const struct model_tensor *tensor)
{
    if (tensor)
        lister->listing->registers.items[tensor->index].first = here(lister) + 1;
}

static void note_inputs(struct lister *lister, const struct model_node *node)
{
    note_read(lister, idiom_source(node));
    for (size_t i = 0; i < node->input_count; i++)
        note_read(lister, node->inputs[i]);
}

static void note_outputs(struct lister *lister, const struct model_node *node)
{
    for (size_t i = 0; i < node->output_count; i++)
        note_written(lister, node->outputs[i]);
}

/* They are written by the next instruction, and read by the one after it. */
static ebb_status add_registers(struct lister *lister, struct instruction *instruction,
                                size_t count)
{
    struct listing *listing = lister->listing;
    listing->has_decisions = true;
    instruction->registers = (uint32_t)listing->registers.count;
    for (size_t i = 0; i < count; i++)
        if (!vector_push(&listing->registers,
                         (struct lifetime){here(lister) + 1, here(lister) + 1}))
            return fail_memory(lister->error);
    return EBB_OK;
}

static ebb_status list_nodes(struct lister *lister, const struct model_body *body);

static ebb_status list_body(struct lister *lister, const struct model_body *body)
{
    TRY(list_nodes(lister, body));
    for (size_t i = 0; i < body->output_count; i++)
        note_read(lister, body->outputs[i].tensor);
    return EBB_OK;
}

static ebb_status refuse(const struct lister *lister, const struct model_node *node,
                         const char *reason)
{
    return fail(lister->error, EBB_INVALID, "node '%.200s' (%s): %s", node->name, node->op_type,
                reason);
}

static ebb_status list_if(struct lister *lister, const struct model_node *node)
{
    const struct model_body *bodies[] = {model_node_body(node, "then_branch"),
                                         model_node_body(node, "else_branch")};
    for (int i = 0; i < 2; i++)
        if (!model_node_input(node, 0) || !bodies[i] || bodies[i]->input_count > 0 ||
            bodies[i]->output_count != node->output_count)
            return refuse(lister, node,
                          "it needs a condition, and two branches that have no inputs and as many "
                          "outputs as it has");
    lister->listing->has_decisions = true;
    uint32_t jump = here(lister);
    note_inputs(lister, node);
    TRY(emit(lister, (struct instruction){.node = node}, DO_BRANCH));
    for (int i = 0; i < 2; i++) {
        TRY(list_body(lister, bodies[i]));
        note_outputs(lister, node);
        TRY(emit(lister, (struct instruction){.node = node, .body = bodies[i], here(lister) + 1},
                 DO_YIELD));
        lister->listing->code.items[jump].target = here(lister);
        jump = here(lister) - 1;
    }
    return EBB_OK;
}

struct loop_form loop_form_of(const struct instruction *instruction)
{
    const struct model_node *node = instruction->node;
    if (model_node_is(node, "Loop"))
        return (struct loop_form){2, 1, node->input_count - 2};
    return (struct loop_form){
        0, 0, node->input_count - (size_t)model_node_integer(node, "num_scan_inputs", 0)};
}

static ebb_status check_loop(const struct lister *lister, const struct instruction *loop)
{
    const struct model_node *node = loop->node;
    struct loop_form form = loop_form_of(loop);
    size_t optional = form.first_input, fixed = model_node_is(node, "Loop") ? 2 : 1;
    bool fits = loop->body && loop->body->input_count == node->input_count &&
                node->input_count >= fixed && form.carried <= node->input_count - fixed &&
                loop->body->output_count >= form.first_output + form.carried &&
                node->output_count <= loop->body->output_count - form.first_output;
    for (size_t i = optional; fits && i < node->input_count; i++)
        fits = node->inputs[i] != NULL;
    return fits ? EBB_OK
                : refuse(lister, node, "it needs a body whose inputs and outputs match its own");
}

/* What exists on entering a loop, and is read inside it, must last through every trip. */
static void keep_through_loop(struct lister *lister, uint32_t enter)
{
    FOR_EACH (lifetime, &lister->listing->registers)
        if (lifetime->first <= enter + 1 && lifetime->last > enter)
            lifetime->last = lifetime->last > here(lister) ? lifetime->last : here(lister);
}

static ebb_status list_loop(struct lister *lister, const struct model_node *node)
{
    struct instruction loop = {.node = node, .body = model_node_body(node, "body")};
    TRY(check_loop(lister, &loop));
    struct loop_form form = loop_form_of(&loop);
    uint32_t enter = here(lister), outer = lister->loop;
    /* A Loop's condition is carried too. */
    size_t first_kept = form.first_output, end_kept = form.first_input + form.carried;
    TRY(add_registers(lister, &loop,
                      REGISTER_LISTS + loop.body->output_count - form.first_output - form.carried));
    for (size_t i = first_kept; i < end_kept; i++)
        note_written(lister, loop.body->inputs[i].tensor);
    TRY(emit(lister, loop, DO_ENTER));
    lister->loop = enter;
    note_inputs(lister, node);
    TRY(emit(lister, loop, DO_TEST));
    TRY(emit(lister, loop, DO_BRANCH));
    for (size_t i = 0; i < loop.body->input_count; i++)
        (i >= first_kept && i < end_kept ? note_read : note_written)(lister,
                                                                     loop.body->inputs[i].tensor);
    TRY(emit(lister, loop, DO_TRIP));
    TRY(list_body(lister, loop.body));
    loop.target = enter + 1;
    TRY(emit(lister, loop, DO_NEXT));
    lister->loop = outer;
    struct instruction *code = lister->listing->code.items;
    code[enter].target = code[enter + 2].target = here(lister);
    keep_through_loop(lister, enter);
    note_outputs(lister, node);
    return emit(lister, loop, DO_EXIT);
}

static ebb_status list_node(struct lister *lister, const struct model_node *node)
{
    if (strcmp(node->op_type, "If") == 0)
        return list_if(lister, node);
    if (model_node_is_among(node, "Loop Scan"))
        return list_loop(lister, node);
    struct instruction instruction = {.node = node};
    if (model_node_is_among(node, "NonZero Compress")) {
        TRY(add_registers(lister, &instruction, 1));
        TRY(emit(lister, instruction, DO_COUNT));
    }
    note_inputs(lister, node);
    note_outputs(lister, node);
    return emit(lister, instruction, DO_NODE);
}

static ebb_status list_nodes(struct lister *lister, const struct model_body *body)
{
    for (uint32_t n = lister->first_nodes[body ? body->index + 1 : 0]; n != NO_POSITION;
         n = lister->next_nodes[n])
        if (node_is_needed(lister->listing->is_needed, lister->model->nodes.items[n]))
            TRY(list_node(lister, lister->model->nodes.items[n]));
    return EBB_OK;
}

bool node_has_convolution_weight(const struct model_node *node)
{
    const struct model_tensor *weight = model_node_input(node, 1);
    return weight && model_tensor_is_state(weight) && weight->shape.rank >= 3 &&
           (model_node_is(node, "Conv") || model_node_is(node, "ConvTranspose"));
}

static ebb_status list_model(struct lister *lister, struct model_tensor *const *outputs,
                             size_t output_count)
{
    const struct model *model = lister->model;
    memset(lister->first_nodes, 0xff, (model->bodies.count + 1) * sizeof *lister->first_nodes);
    for (size_t n = model->nodes.count; n-- > 0;) {
        const struct model_body *body = model->nodes.items[n]->body;
        uint32_t *first = &lister->first_nodes[body ? body->index + 1 : 0];
        lister->next_nodes[n] = *first;
        *first = (uint32_t)n;
    }
    for (size_t i = 0; i < model->tensors.count; i++)
        if (!vector_push(&lister->listing->registers, (struct lifetime){0}))
            return fail_memory(lister->error);
    FOR_EACH (node, &model->nodes)
        if (node_has_convolution_weight(*node) &&
            !vector_push(&lister->listing->convolution_weights, (*node)->inputs[1]->index))
            return fail_memory(lister->error);
    mark_needed(model, outputs, output_count, lister->listing->is_needed);
    TRY(list_nodes(lister, NULL));
    for (size_t i = 0; i < output_count; i++)
        note_read(lister, outputs[i]);
    return EBB_OK;
}

ebb_status listing_build(const struct model *model, struct model_tensor *const *outputs,
                         size_t output_count, struct listing *listing, ebb_error *error)
{
    *listing = (struct listing){.is_needed = calloc(model->tensors.count + 1, sizeof(bool))};
    uint32_t *links = calloc(model->nodes.count + model->bodies.count + 1, sizeof *links);
    ebb_status status = links && listing->is_needed ? EBB_OK : fail_memory(error);
    if (status == EBB_OK)
        status = list_model(
            &(struct lister){model, listing, links + model->nodes.count, links, NO_POSITION, error},
            outputs, output_count);
    free(links);
    return status;
}

void listing_free(struct listing *listing)
{
    vector_free(&listing->code);
    vector_free(&listing->registers);
    vector_free(&listing->convolution_weights);
    free(listing->is_needed);
    listing->is_needed = NULL;
}
