/*
 * Graphs over two matrices grow by one operator at a time. Of those that are proved equal only the
 * first grows further, so no pair is reported that merely contains a smaller one.
 */
#include "prover/enumerate.h"

#include "base/sizes.h"
#include "base/table.h"
#include "prover/claim.h"

#include <stdio.h>
#include <string.h>

#define INPUTS "a[2,2], b[2,2]"
#define TEXT_BYTES 256

static const struct form {
    const char *name;
    int operands;
    const char *rest; /* of its arguments */
} forms[] = {
    {"relu", 1, ""},        {"softmax", 1, ", 1"}, {"partition", 1, ", 0"}, {"partition", 1, ", 1"},
    {"combine", 1, ", 0"},  {"combine", 1, ", 1"}, {"replicate", 1, ""},    {"reduce", 1, ""},
    {"pipeline", 1, ", 0"}, {"batch", 1, ", 0"},   {"add", 2, ""},          {"mul", 2, ""},
    {"matmul", 2, ""},      {"concat", 2, ", 0"},  {"concat", 2, ", 1"},
};

struct search {
    struct prover *prover;
    struct enumeration *enumeration;
    struct region region;
    VECTOR(const char *) graphs;                 /* the distinct ones, by size */
    size_t starts[MAX_ENUMERATED_OPERATORS + 2]; /* of each size among them */
    struct table by_fingerprint;
};

/* Rounding to floats hides the order of the operations. */
static uint64_t fingerprint_of(const struct term *term)
{
    uint64_t print = term->spread;
    for (int p = 0; p < piece_count(term); p++) {
        const struct dense_tensor *piece = &term->pieces[p];
        print = fingerprint_text(format_shape(&piece->shape).text, print);
        for (int64_t i = 0; i < shape_elements(&piece->shape); i++) {
            float rounded[SAMPLES];
            for (int sample = 0; sample < SAMPLES; sample++)
                rounded[sample] = (float)piece->elements[i]->samples[sample] + 0.0F;
            print = fingerprint(rounded, sizeof rounded, print);
        }
    }
    return print;
}

static ebb_status consider(struct search *search, const char *graph, ebb_error *error)
{
    struct enumeration *enumeration = search->enumeration;
    char text[3 * TEXT_BYTES];
    struct claim claim;
    (void)snprintf(text, sizeof text, INPUTS "; %s", graph);
    bool is_well_formed = claim_read(&claim, text, NULL) == EBB_OK;
    uint64_t print = is_well_formed ? fingerprint_of(&claim.last) : 0, twin;
    claim_free(&claim);
    if (!is_well_formed)
        return EBB_OK;
    enumeration->graphs++;
    if (search->graphs.count > 0 && table_get(&search->by_fingerprint, print, &twin)) {
        struct finding finding;
        (void)snprintf(text, sizeof text, INPUTS "; %s == %s", graph, search->graphs.items[twin]);
        TRY(prove(search->prover, text, &finding, error));
        enumeration->pairs[finding.verdict]++;
        enumeration->found(enumeration->context, graph, search->graphs.items[twin],
                           finding.verdict);
        if (finding.verdict == PROVED)
            return EBB_OK;
    } else if (!table_put(&search->by_fingerprint, print, search->graphs.count)) {
        return fail_memory(error);
    }
    const char *kept = region_string(&search->region, graph);
    return kept && vector_push(&search->graphs, kept) ? EBB_OK : fail_memory(error);
}

/* Applies `form` to each graph of `size` operators, after `first` if that is not NULL. */
static ebb_status apply_to_each(struct search *search, const struct form *form, const char *first,
                                int size, ebb_error *error)
{
    for (size_t i = search->starts[size]; i < search->starts[size + 1]; i++) {
        char graph[TEXT_BYTES];
        (void)snprintf(graph, sizeof graph, "%s(%s%s%s%s)", form->name, first ? first : "",
                       first ? ", " : "", search->graphs.items[i], form->rest);
        TRY(consider(search, graph, error));
    }
    return EBB_OK;
}

static ebb_status grow(struct search *search, const struct form *form, int size, ebb_error *error)
{
    if (form->operands == 1)
        return apply_to_each(search, form, NULL, size - 1, error);
    for (int left = 0; left < size; left++)
        for (size_t i = search->starts[left]; i < search->starts[left + 1]; i++)
            TRY(apply_to_each(search, form, search->graphs.items[i], size - 1 - left, error));
    return EBB_OK;
}

static ebb_status search_all(struct search *search, ebb_error *error)
{
    TRY(consider(search, "a", error));
    TRY(consider(search, "b", error));
    for (int size = 1; size <= search->enumeration->operators; size++) {
        search->starts[size] = search->graphs.count;
        for (size_t i = 0; i < COUNT_OF(forms); i++)
            TRY(grow(search, &forms[i], size, error));
    }
    return EBB_OK;
}

ebb_status enumerate(struct prover *prover, struct enumeration *enumeration, ebb_error *error)
{
    if (enumeration->operators < 1 || enumeration->operators > MAX_ENUMERATED_OPERATORS)
        return fail(error, EBB_INVALID, "the number of operators must be 1 to %d",
                    MAX_ENUMERATED_OPERATORS);
    enumeration->graphs = 0;
    memset(enumeration->pairs, 0, sizeof enumeration->pairs);
    struct search search = {prover, enumeration};
    ebb_status status = search_all(&search, error);
    table_free(&search.by_fingerprint);
    vector_free(&search.graphs);
    region_free(&search.region);
    return status;
}
