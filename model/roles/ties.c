/*
 * Ties again the weights that an exporter copied: a head that is its embedding transposed, a layer
 * that is called twice, a weight that two layers share. Equal contents find the candidates. What
 * else the file says tells a tie from two weights that only start equal.
 */
#include "model/roles/survey.h"

#include "base/random.h"
#include "model/formats/formats.h"
#include "model/roles/scan.h"

#include <string.h>

#define MAX_COMPARED 256 /* earlier candidates, so that a file of equal tensors takes no longer */

struct candidate {
    struct model_tensor *tensor;
    const char *name;          /* in PyTorch, or NULL */
    struct candidate *earlier; /* the last with the same corners that is no copy */
    struct candidate *kept;    /* what it is a copy of, or NULL */
    bool is_transposed;        /* against that */
    bool is_scanned, is_filled;
    uint64_t plain_sum, transposed_sum; /* fingerprints of a matrix, and of its transpose */
};

struct tying {
    struct survey *survey;
    struct candidate *candidates; /* by tensor */
    bool is_older, is_training;
    bool has_clones; /* some vectors are equal and not fresh, as in layers that were copied whole */
    bool has_noted;
};

/* ---- Contents ---- */

/* A sum does not depend on the order of its terms, so one pass serves both layouts. */
static ebb_status scan_matrix(const struct survey *survey, struct candidate *candidate)
{
    if (candidate->is_scanned)
        return EBB_OK;
    const struct shape *shape = &candidate->tensor->shape;
    uint64_t rows = (uint64_t)shape->dims[0], columns = (uint64_t)shape->dims[1];
    uint64_t row = 0, column = 0;
    struct scan scan = {survey->model, candidate->tensor, survey->error};
    while (scan_next(&scan)) {
        for (size_t i = 0; i < scan.count; i++) {
            uint32_t bits;
            memcpy(&bits, &scan.values[i], sizeof bits);
            candidate->plain_sum += random_bits(bits, scan.first + i);
            candidate->transposed_sum += random_bits(bits, column * rows + row);
            column = column + 1 < columns ? column + 1 : 0;
            row += column == 0;
        }
    }
    candidate->is_scanned = true;
    return scan.status;
}

enum likeness { UNLIKE, EQUAL, TRANSPOSED };

static ebb_status compare(const struct survey *survey, struct candidate *a, struct candidate *b,
                          enum likeness *likeness)
{
    const struct shape *first = &a->tensor->shape, *second = &b->tensor->shape;
    bool has_same_shape = shape_equal(first, second);
    *likeness = has_same_shape && is_same_payload(a->tensor, b->tensor) ? EQUAL : UNLIKE;
    if (*likeness == EQUAL || first->rank != 2 || second->rank != 2)
        return EBB_OK;
    TRY(scan_matrix(survey, a));
    TRY(scan_matrix(survey, b));
    if (has_same_shape && a->plain_sum == b->plain_sum)
        *likeness = EQUAL;
    else if (first->dims[0] == second->dims[1] && a->plain_sum == b->transposed_sum)
        *likeness = TRANSPOSED;
    return EBB_OK;
}

/* A transposition leaves a matrix's corners in place. Other copies share their payload. */
static ebb_status key_of(const struct survey *survey, const struct model_tensor *tensor,
                         uint64_t *key)
{
    uint64_t elements = (uint64_t)shape_elements(&tensor->shape);
    uint64_t facts[] = {elements, tensor->dtype,
                        tensor->shape.rank == 2 ? 0 : tensor->payload.offset};
    float corners[2] = {0};
    for (uint64_t i = 0; i < 2 && tensor->shape.rank == 2; i++)
        TRY(payload_read(survey->model, tensor, 0, i * (elements - 1), 1, DTYPE_F32, &corners[i],
                         survey->error));
    *key = fingerprint(corners, sizeof corners, fingerprint(facts, sizeof facts, 0));
    return EBB_OK;
}

/* ---- Whether equal tensors are one weight ---- */

enum relation { APART, PROBABLY_APART, PROBABLY_ONE, ONE };

static uint32_t kinds_of(const struct survey *survey, const struct model_tensor *tensor)
{
    return survey->uses[tensor->index].kinds;
}

/* Whether the exporter may have made it from another tensor. */
static bool is_made_up(const struct survey *survey, const struct model_tensor *tensor)
{
    if (survey->hints->producer == PRODUCER_TF2ONNX)
        return !(kinds_of(survey, tensor) & USE_TABLE) && !strstr(tensor->name, "ReadVariableOp");
    return survey->hints->declared.count ? !hints_declared(survey->hints, tensor->name)
                                         : name_is_generated(tensor->name);
}

/* The newer exporter says what it made a tensor from. */
static enum relation relation_by_origin(const struct tying *tying, const struct candidate *kept,
                                        const struct origin *origin)
{
    const struct survey *survey = tying->survey;
    if (!origin->parameter || origin->parameter_count > 1 ||
        strcmp(origin->parameter, hints_source(survey->hints, kept->tensor)) != 0)
        return APART;
    const struct origin *other = hints_origin(survey->hints, kept->tensor);
    return origin->foldings || (other && other->foldings) ? APART : ONE;
}

static bool is_head_of(const struct survey *survey, const struct model_tensor *head,
                       const struct model_tensor *table)
{
    return (kinds_of(survey, table) & USE_TABLE) && (kinds_of(survey, head) & USE_MATRIX);
}

/* A layer that was copied whole has an equal bias too. */
static bool has_other_bias(const struct survey *survey, const struct candidate *kept,
                           const struct candidate *copy)
{
    const struct model_tensor *a = partner(survey, &survey->uses[kept->tensor->index]);
    const struct model_tensor *b = partner(survey, &survey->uses[copy->tensor->index]);
    return copy->tensor->shape.rank > 1 && is_float_initializer(a) && is_float_initializer(b) &&
           !is_same_payload(a, b);
}

static bool has_same_name(const struct candidate *kept, const struct candidate *copy)
{
    return kept->name && copy->name && strcmp(kept->name, copy->name) == 0;
}

/*
 * The older exporter merges equal tensors, and also the copies that it makes of a tied weight in
 * folding its transposition, or in scripting. In training mode it merges only those.
 */
static enum relation relation_of_merged(const struct tying *tying, const struct candidate *kept,
                                        const struct candidate *copy)
{
    bool has_names = kept->name && copy->name;
    if (has_names && name_is_generated(copy->tensor->name) && is_later_call(kept->name, copy->name))
        return ONE;
    if (copy->is_filled || !is_same_payload(kept->tensor, copy->tensor))
        return !copy->is_filled && has_same_name(kept, copy) ? ONE : APART;
    if (tying->is_training || has_same_name(kept, copy))
        return ONE;
    if (has_other_bias(tying->survey, kept, copy))
        return PROBABLY_ONE;
    bool is_next_block = has_names && starts_alike(kept->name, copy->name, strlen(copy->name));
    return tying->has_clones || is_next_block ? PROBABLY_APART : PROBABLY_ONE;
}

static ebb_status relate(const struct tying *tying, struct candidate *kept, struct candidate *copy,
                         enum likeness *likeness, enum relation *relation)
{
    const struct survey *survey = tying->survey;
    const struct origin *origin = hints_origin(survey->hints, copy->tensor);
    bool may_be_transposed = !copy->is_filled && is_made_up(survey, copy->tensor);
    *relation = origin ? relation_by_origin(tying, kept, origin) : APART;
    if (origin ? *relation == APART : !may_be_transposed && !tying->is_older)
        return EBB_OK;
    TRY(compare(survey, kept, copy, likeness));
    if (*likeness == UNLIKE)
        *relation = APART;
    else if (!origin && *likeness == TRANSPOSED)
        *relation = !may_be_transposed ? APART : has_same_name(kept, copy) ? ONE : PROBABLY_ONE;
    else if (!origin && tying->is_older)
        *relation = relation_of_merged(tying, kept, copy);
    return EBB_OK;
}

/* ---- Tying ---- */

static ebb_status note_doubt(struct tying *tying, const struct candidate *kept,
                             const struct candidate *copy, bool is_tied)
{
    if (tying->has_noted)
        return EBB_OK;
    tying->has_noted = true;
    bool noted = model_note(
        tying->survey->model, "'%s' holds the same numbers as '%s', and the two train %s%s",
        copy->name ? copy->name : copy->tensor->name, kept->name ? kept->name : kept->tensor->name,
        is_tied ? "as one tied weight." : "apart, as copies of a layer do.",
        tying->survey->hints->producer == PRODUCER_TF2ONNX
            ? ""
            : " An export with optimize=False records whether they are tied.");
    return noted ? EBB_OK : fail_memory(tying->survey->error);
}

/* Sets copy->kept if one of the earlier candidates is the same weight. A certain tie comes first.
 */
static ebb_status find_original(struct tying *tying, struct candidate *copy)
{
    struct survey *survey = tying->survey;
    struct candidate *best = NULL, *kept = copy->earlier;
    enum relation closest = APART;
    for (int step = 0; kept && closest != ONE && step < MAX_COMPARED; step++) {
        enum likeness likeness = UNLIKE;
        enum relation relation;
        TRY(relate(tying, kept, copy, &likeness, &relation));
        if (relation > closest) {
            closest = relation;
            best = kept;
            copy->is_transposed = likeness == TRANSPOSED;
        }
        kept = kept->earlier;
    }
    if (!best)
        return EBB_OK;
    bool is_recorded_head = hints_origin(survey->hints, copy->tensor) && copy->is_transposed &&
                            is_head_of(survey, copy->tensor, best->tensor);
    if (survey->revision == ROLES_BY_USE && !is_recorded_head)
        return EBB_OK;
    copy->kept = closest >= PROBABLY_ONE ? best : NULL;
    if (copy->kept && !is_recorded_head)
        mark_revised(survey, true);
    return closest == ONE ? EBB_OK : note_doubt(tying, best, copy, copy->kept != NULL);
}

static ebb_status describe(struct tying *tying, struct model_tensor *tensor)
{
    struct survey *survey = tying->survey;
    const struct use *use = &survey->uses[tensor->index];
    if (!is_float_initializer(tensor) || !use->first || tensor->body ||
        (tensor->shape.rank != 2 && !tying->is_older))
        return EBB_OK;
    struct candidate *candidate = &tying->candidates[tensor->index];
    *candidate = (struct candidate){tensor, tensor->name};
    if (name_is_generated(tensor->name))
        TRY(name_for_use(survey, use, &candidate->name));
    return scan_is_filled(survey->model, tensor, &candidate->is_filled, survey->error);
}

static ebb_status find_clones(struct tying *tying)
{
    struct table seen = {0};
    bool is_listed = true;
    FOR_EACH (tensor, &tying->survey->model->stored) {
        const struct candidate *candidate = &tying->candidates[(*tensor)->index];
        if (!candidate->tensor || candidate->is_filled || (*tensor)->shape.rank > 1)
            continue;
        uint64_t key =
            fingerprint(&(*tensor)->payload.offset, sizeof(uint64_t), (*tensor)->payload.file);
        tying->has_clones |= table_get(&seen, key, NULL);
        is_listed = is_listed && table_put(&seen, key, 0);
    }
    table_free(&seen);
    return is_listed ? EBB_OK : fail_memory(tying->survey->error);
}

static ebb_status match(struct tying *tying, bool wants_made_up, struct table *latest)
{
    struct survey *survey = tying->survey;
    FOR_EACH (tensor, &survey->model->stored) {
        struct candidate *candidate = &tying->candidates[(*tensor)->index];
        if (!candidate->tensor || is_made_up(survey, *tensor) != wants_made_up)
            continue;
        uint64_t key, index;
        TRY(key_of(survey, *tensor, &key));
        candidate->earlier = table_get(latest, key, &index) ? &tying->candidates[index] : NULL;
        TRY(find_original(tying, candidate));
        if (!candidate->kept && !table_put(latest, key, (*tensor)->index))
            return fail_memory(survey->error);
    }
    return EBB_OK;
}

static void redirect(const struct tying *tying, struct model_tensor **reference)
{
    const struct candidate *copy = *reference ? &tying->candidates[(*reference)->index] : NULL;
    if (copy && copy->kept && !copy->is_transposed)
        *reference = copy->kept->tensor;
}

static ebb_status replace_copies(struct tying *tying)
{
    struct survey *survey = tying->survey;
    struct model *model = survey->model;
    FOR_EACH (node, &model->nodes)
        for (size_t slot = 0; slot < (*node)->input_count; slot++)
            redirect(tying, &(*node)->inputs[slot]);
    FOR_EACH (body, &model->bodies)
        for (size_t i = 0; i < (*body)->output_count; i++)
            redirect(tying, &(*body)->outputs[i].tensor);
    FOR_EACH (output, &model->outputs)
        redirect(tying, output);
    for (size_t i = 0; i < model->tensors.count; i++) {
        const struct candidate *copy = &tying->candidates[i];
        if (!copy->kept)
            continue;
        struct model_tensor *kept = copy->kept->tensor;
        if (copy->name && !has_same_name(copy->kept, copy) &&
            !(kept->tied_name = region_string(&model->region, copy->name)))
            return fail_memory(survey->error);
        if (copy->is_transposed)
            TRY(compute_from(survey, copy->tensor, "Transpose", kept, NULL));
        else
            model_unstore(model, copy->tensor);
    }
    return EBB_OK;
}

/* The tensors under names of their own come first, so that those are the ones that stay. */
ebb_status tie_copies(struct survey *survey)
{
    struct model *model = survey->model;
    struct tying tying = {
        survey, region_alloc(&survey->scratch, model->tensors.count, sizeof *tying.candidates),
        is_from_older_exporter(survey), has_training_nodes(model)};
    if (!tying.candidates)
        return fail_memory(survey->error);
    FOR_EACH (tensor, &model->stored)
        TRY(describe(&tying, *tensor));
    struct table latest = {0};
    ebb_status status = find_clones(&tying);
    if (status == EBB_OK)
        status = match(&tying, false, &latest);
    if (status == EBB_OK)
        status = match(&tying, true, &latest);
    table_free(&latest);
    return status == EBB_OK ? replace_copies(&tying) : status;
}
