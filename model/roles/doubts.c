/*
 * Parameters and buffers look alike in most files. Training a buffer changes the model in silence,
 * and freezing a parameter only leaves it as it was, so a tensor trains only on evidence.
 */
#include "model/roles/verdict.h"

#include "model/layers.h"
#include "model/roles/scan.h"

#include <math.h>

#define MAX_STEPS 16

/* ---- Evidence in the graph ---- */

static const struct model_tensor *other_operand(const struct use *use)
{
    bool is_arithmetic = model_node_is_among(use->first, "Add Sub Mul Div");
    return is_arithmetic ? model_node_input(use->first, !use->first_slot) : NULL;
}

static const struct model_node *maker_of(const struct model_tensor *tensor)
{
    for (int step = 0; tensor && step < MAX_STEPS &&
                       model_node_is_among(tensor->producer, "Reshape Squeeze Transpose Identity");
         step++)
        tensor = model_node_input(tensor->producer, 0);
    return tensor ? tensor->producer : NULL;
}

const struct model_node *layer_before_bias(const struct use *use)
{
    const struct model_node *layer =
        model_node_is(use->first, "Add") ? maker_of(other_operand(use)) : NULL;
    return model_node_is_among(layer, "MatMul Gemm Einsum Conv ConvTranspose") ? layer : NULL;
}

bool follows_norm(const struct use *use)
{
    const struct model_tensor *other = other_operand(use);
    if (model_node_is(use->first, "Mul"))
        return is_normalised(other);
    const struct model_node *scaling = other ? other->producer : NULL;
    return model_node_is(use->first, "Add") && model_node_is(scaling, "Mul") &&
           (is_normalised(model_node_input(scaling, 0)) ||
            is_normalised(model_node_input(scaling, 1)));
}

/* Whether it scales the channels of a layer's result on their way into a residual sum. */
static bool is_layer_scale(const struct survey *survey, const struct model_tensor *tensor)
{
    const struct use *use = &survey->uses[tensor->index];
    if (!model_node_is(use->first, "Mul") || !use->first->output_count || !use->first->outputs[0] ||
        !is_vector_like(&tensor->shape) || shape_elements(&tensor->shape) == 1)
        return false;
    const struct model_node *layer = maker_of(other_operand(use));
    for (size_t slot = 0; slot < 2 && model_node_is(layer, "Add"); slot++)
        if (model_node_is(maker_of(model_node_input(layer, slot)), "MatMul"))
            layer = maker_of(model_node_input(layer, slot));
    const struct use *after = &survey->uses[use->first->outputs[0]->index];
    const struct model_tensor *shortcut = other_operand(after);
    return model_node_is_among(layer, "MatMul Gemm Conv") && model_node_is(after->first, "Add") &&
           shortcut && !model_tensor_is_stored(shortcut);
}

/* Whether it meets an input that has been through nothing but arithmetic with stored tensors. */
static bool prepares_input(const struct use *use)
{
    const struct model_tensor *x = other_operand(use);
    for (int step = 0; x && x->producer && step < MAX_STEPS; step++) {
        const struct model_tensor *a = model_node_input(x->producer, 0);
        const struct model_tensor *b = model_node_input(x->producer, 1);
        if (model_node_is_among(x->producer, "Cast Transpose Identity Reshape Flatten"))
            x = a;
        else if (model_node_is_among(x->producer, "Add Sub Mul Div") && a && b)
            x = model_tensor_is_stored(b) ? a : model_tensor_is_stored(a) ? b : NULL;
        else
            return false;
    }
    return x && x->role == ROLE_INPUT;
}

/* Such a table has cos(0) in it, and nothing larger. */
static ebb_status holds_sines(const struct survey *survey, const struct model_tensor *tensor,
                              bool *result)
{
    struct scan scan = {survey->model, tensor, survey->error};
    float largest = 0, least = 1;
    for (size_t i = 0, count = scan_next(&scan) ? scan.count : 0; i < count; i++) {
        largest = fmaxf(largest, fabsf(scan.values[i]));
        least = fminf(least, fabsf(scan.values[i]));
    }
    *result = !is_vector_like(&tensor->shape) && largest == 1 && least == 0;
    return scan.status;
}

/* Whether it holds two numbers at most, as one that keeps or hides scores does. */
static ebb_status holds_mask(const struct survey *survey, const struct model_tensor *tensor,
                             bool *result)
{
    struct scan scan = {survey->model, tensor, survey->error};
    float first = 0, second = 0;
    *result = true;
    while (*result && scan_next(&scan)) {
        if (scan.first == 0)
            first = second = scan.values[0];
        for (size_t i = 0; i < scan.count; i++) {
            second = second == first ? scan.values[i] : second;
            *result &= scan.values[i] == first || scan.values[i] == second;
        }
    }
    *result &= first != second;
    return scan.status;
}

/* ---- PyTorch, where the file has no list of parameters ---- */

/* A fixed gain or temperature is one number. NFNet and XCiT learn one for each channel or head. */
static bool is_learned_factor(const struct model *model, const struct model_tensor *tensor)
{
    static const char *const gain[] = {"gain", NULL}, *const temperature[] = {"temperature", NULL};
    if (shape_elements(&tensor->shape) == 1)
        return false;
    return leaf_matches(tensor->name, gain)
               ? has_sibling(model, tensor->name, "weight")
               : leaf_matches(tensor->name, temperature) && tensor->shape.rank > 2;
}

/* A tensor under its name in the state_dict. */
static ebb_status review_entry(const struct survey *survey, const struct model_tensor *tensor,
                               struct verdict *verdict)
{
    static const char *const fixed[] = {"class_weight", "pos_weight", "final_logits_bias",
                                        "*fixed*",      "*frozen*",   "*const*",
                                        "*buffer*",     "*sinus*",    NULL};
    static const char *const learned[] = {
        "*token",      "*tokens",  "cls",         "*emb",    "*embed*", "pos",
        "*pos*enc*",   "rel_pos*", "*bias_*",     "latents", "*quer*",  "*layer*scale*",
        "logit_scale", "*lambda*", "alpha*",      "*_gamma", "*_beta",  "original*",
        "lora_*",      "[wbp]",    "[wb][0-9_]*", "*biases", NULL};
    const struct use *use = &survey->uses[tensor->index];
    /* A buffer would hold the squashed value itself, so a tensor that gets squashed is learned. */
    bool is_squashed = model_node_is_among(use->first, "Tanh Sigmoid Exp Softplus Softmax");
    const char *name = model_torch_name(tensor);
    bool is_fixed = leaf_matches(name, fixed);
    if (!is_fixed && (is_named_as_weight(name) || (use->kinds & (USE_RECURRENT | USE_NORM))))
        return EBB_OK;
    if (!is_fixed)
        TRY(holds_sines(survey, tensor, &is_fixed));
    if (is_fixed)
        *verdict = IN_DOUBT("named or filled as a fixed table");
    else if (leaf_matches(name, learned) || is_learned_factor(survey->model, tensor))
        *verdict = PARAMETER("named as a learned token, embedding or scale");
    else if (is_squashed)
        *verdict = PARAMETER("goes through an activation, as a learned gate or state does");
    else if (follows_norm(use))
        *verdict = PARAMETER("the scale or shift of a norm");
    else if (is_layer_scale(survey, tensor))
        *verdict = PARAMETER("scales a residual branch");
    else
        *verdict = IN_DOUBT("in the state_dict, with no sign of a parameter");
    return EBB_OK;
}

/*
 * An initializer with such a name was computed from the state_dict: what comes from constants alone
 * is the value of a Constant node. A norm's plain vector would have kept its name.
 */
static ebb_status review_generated(const struct survey *survey, const struct model_tensor *tensor,
                                   struct verdict *verdict)
{
    const struct use *use = &survey->uses[tensor->index];
    struct verdict folded =
        DOUBTED(DOUBT_FOLDED, "folded by the exporter from a parameter or a buffer");
    bool is_layers = (use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_MATRIX | USE_RECURRENT)) ||
                     layer_before_bias(use);
    bool is_reshaped =
        tensor->shape.rank > 1 && (follows_norm(use) || is_layer_scale(survey, tensor));
    if (verdict->role == ROLE_PARAMETER && !is_layers && !is_reshaped)
        *verdict = folded;
    if (verdict->role != ROLE_CONSTANT || !use->kinds || tensor->from_node ||
        strncmp(tensor->name, "onnx::", strlen("onnx::")) != 0)
        return EBB_OK;
    bool is_mask = false;
    if (use->kinds & USE_SOFTMAX)
        TRY(holds_mask(survey, tensor, &is_mask));
    if (!is_mask)
        *verdict = (struct verdict){ROLE_CONSTANT, folded.reason, folded.doubt};
    return EBB_OK;
}

/* ---- PyTorch, with the list ---- */

static ebb_status review_unlisted(struct survey *survey, const struct model_tensor *tensor,
                                  struct verdict *verdict)
{
    const struct use *use = &survey->uses[tensor->index];
    const struct origin *origin = hints_origin(survey->hints, tensor);
    if (origin && (origin->foldings & (FOLDING_COMPUTES | FOLDING_REPEATS)))
        *verdict = HELD_BACK("computed by the exporter from a parameter");
    if (origin || model_name_ends_with(tensor->name, ROWS_SUFFIX) ||
        (use->kinds & (USE_LAYER | USE_LAYER_BIAS | USE_MATRIX | USE_RECURRENT)))
        return EBB_OK;
    const char *name;
    TRY(name_for_use(survey, use, &name));
    if (!name || hints_declared(survey->hints, name) != DECLARED_PARAMETER)
        *verdict = HELD_BACK("not among PyTorch's parameters");
    return EBB_OK;
}

ebb_status review(struct survey *survey, const struct model_tensor *tensor, bool is_older,
                  struct verdict *verdict)
{
    const struct export_hints *hints = survey->hints;
    const struct use *use = &survey->uses[tensor->index];
    bool is_pytorch = !hints->declared.count && (is_older || hints->producer == PRODUCER_PYTORCH);
    if (is_pytorch && name_is_generated(tensor->name) && dtype_is_float(tensor->dtype))
        return review_generated(survey, tensor, verdict);
    if (verdict->role != ROLE_PARAMETER || hints_declared(hints, tensor->name))
        return EBB_OK;
    if (hints->declared.count)
        return review_unlisted(survey, tensor, verdict);
    if (is_pytorch)
        return review_entry(survey, tensor, verdict);
    /* A lone operation on the input may be a model's first layer. */
    const struct model_tensor *other = other_operand(use);
    if (is_vector_like(&tensor->shape) && !is_named_as_weight(tensor->name) && other &&
        model_node_is_among(other->producer, "Sub Div") && prepares_input(use))
        *verdict = IN_DOUBT("normalises an input");
    return EBB_OK;
}
