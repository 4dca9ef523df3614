/*
 * A saved plan is a run of 64-bit little-endian words: the header below, then two words for each
 * resident, two for each action, and one for each offset.
 */
#include "planner/candidate.h"
#include "planner/plan.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#define PLAN_MAGIC UINT64_C(0x0a6e616c70626265) /* "ebbplan\n" */
#define PLAN_VERSION 1

enum { MAGIC, VERSION, FINGERPRINT, PEAK_BYTES, RESIDENTS, ACTIONS, OFFSETS, HEADER_WORDS };

static void put_word(FILE *stream, uint64_t word)
{
    word = htole64(word);
    fwrite(&word, sizeof word, 1, stream);
}

ebb_status ebb_plan_save(const ebb_plan *plan, FILE *stream, ebb_error *error)
{
    const uint64_t header[HEADER_WORDS] = {
        [MAGIC] = PLAN_MAGIC,
        [VERSION] = PLAN_VERSION,
        [FINGERPRINT] = plan->problem_fingerprint,
        [PEAK_BYTES] = plan->summary.peak_bytes,
        [RESIDENTS] = plan->residents.count,
        [ACTIONS] = plan->actions.count + plan->frees.count,
        [OFFSETS] = plan->offsets.count,
    };
    for (size_t i = 0; i < HEADER_WORDS; i++)
        put_word(stream, header[i]);
    FOR_EACH (resident, &plan->residents) {
        put_word(stream, (uint64_t)resident->dirty << 32 | resident->tensor);
        put_word(stream, resident->offset);
    }
    for (size_t i = 0, aside = 0; i < header[ACTIONS]; i++) {
        struct ebb_action action = {EBB_ACTION_FREE};
        if (plan->frees.count && plan->is_aside.items[i / 8] >> i % 8 & 1)
            action.subject = plan->frees.items[aside++];
        else
            action = plan->actions.items[i - aside];
        put_word(stream, (uint64_t)action.kind << 32 | action.subject);
        put_word(stream, action.where);
    }
    FOR_EACH (offset, &plan->offsets)
        put_word(stream, *offset);
    if (fflush(stream) != 0 || ferror(stream))
        return fail_errno(error, EBB_FAILED, errno, "cannot write the plan");
    return EBB_OK;
}

static ebb_status get_words(FILE *stream, uint64_t *words, size_t count, ebb_error *error)
{
    if (fread(words, sizeof *words, count, stream) != count)
        return ferror(stream) ? fail_errno(error, EBB_INVALID, errno, "cannot read the plan")
                              : fail(error, EBB_INVALID, "the plan is cut short");
    for (size_t i = 0; i < count; i++)
        words[i] = le64toh(words[i]);
    return EBB_OK;
}

static ebb_status read_header(const ebb_problem *problem, FILE *stream, uint64_t *header,
                              ebb_error *error)
{
    TRY(get_words(stream, header, HEADER_WORDS, error));
    if (header[MAGIC] != PLAN_MAGIC)
        return fail(error, EBB_INVALID, "this is not a saved plan");
    if (header[VERSION] != PLAN_VERSION)
        return fail(error, EBB_INVALID, "the plan has version %" PRIu64 ", and not %d; plan again",
                    header[VERSION], PLAN_VERSION);
    if (header[FINGERPRINT] != problem_fingerprint(problem))
        return fail(error, EBB_INVALID, "the plan was made for other tensors or tasks; plan again");
    size_t ranges = candidate_longest_range_limit(problem->tensors.count, problem->reads.count);
    if (header[RESIDENTS] > problem->tensors.count ||
        header[ACTIONS] > candidate_run_limit(problem->tasks.count) + 6 * ranges ||
        header[OFFSETS] > ranges)
        return fail(error, EBB_INVALID,
                    "the plan is damaged: it is longer than any for these tasks");
    return EBB_OK;
}

static ebb_status read_plan(const ebb_problem *problem, FILE *stream, ebb_plan *plan,
                            ebb_error *error)
{
    uint64_t header[HEADER_WORDS], words[2];
    TRY(read_header(problem, stream, header, error));
    if (!vector_reserve(&plan->residents, header[RESIDENTS]) ||
        !vector_reserve(&plan->actions, header[ACTIONS]) ||
        !vector_reserve(&plan->offsets, header[OFFSETS] + 1))
        return fail_memory(error);
    plan->summary.peak_bytes = header[PEAK_BYTES];
    plan->residents.count = header[RESIDENTS];
    plan->actions.count = header[ACTIONS];
    plan->offsets.count = header[OFFSETS];
    FOR_EACH (resident, &plan->residents) {
        TRY(get_words(stream, words, 2, error));
        *resident = (struct ebb_resident){(uint32_t)words[0], (uint32_t)(words[0] >> 32), words[1]};
    }
    FOR_EACH (action, &plan->actions) {
        TRY(get_words(stream, words, 2, error));
        *action = (struct ebb_action){(uint32_t)(words[0] >> 32), (uint32_t)words[0], words[1]};
    }
    TRY(get_words(stream, plan->offsets.items, plan->offsets.count, error));
    struct bounds bounds;
    if (!find_bounds(problem, &(struct ebb_plan_options){.budget_bytes = header[PEAK_BYTES]},
                     &bounds))
        return fail_memory(error);
    return plan_finish(problem, plan, bounds, error);
}

ebb_status ebb_plan_load(const ebb_problem *problem, FILE *stream, ebb_plan **plan,
                         ebb_error *error)
{
    *plan = calloc(1, sizeof **plan);
    ebb_status status = *plan ? read_plan(problem, stream, *plan, error) : fail_memory(error);
    if (status != EBB_OK) {
        ebb_plan_destroy(*plan);
        *plan = NULL;
    }
    return status;
}
