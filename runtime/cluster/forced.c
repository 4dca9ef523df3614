#include "runtime/cluster/forced.h"

#include "base/sizes.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SHARE 1000
#define MICRO_BATCHES_PER_STAGE 4

#define NO_NUMBER UINT32_MAX

/* A number up to `most`, or NO_NUMBER. Spaces around it are skipped. */
static uint32_t take_number(const char **text, uint32_t most)
{
    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text))
        return NO_NUMBER;
    char *end;
    unsigned long number = strtoul(*text, &end, 10);
    *text = end + strspn(end, " ");
    return number <= most ? (uint32_t)number : NO_NUMBER;
}

static bool take_any_of(const char **text, const char *marks)
{
    bool is_there = **text && strchr(marks, **text);
    *text += is_there;
    return is_there;
}

static ebb_status parse_shares(const char *given, int board_count, uint32_t *shares,
                               ebb_error *error)
{
    const char *text = given;
    bool is_valid = true;
    uint32_t any = 0;
    for (int rank = 0; rank < board_count; rank++) {
        is_valid &= !text || rank == 0 || take_any_of(&text, ",");
        shares[rank] = text ? take_number(&text, MOST_SHARE) : 1;
        is_valid &= shares[rank] != NO_NUMBER;
        any |= shares[rank];
    }
    if (is_valid && any && !(text && *text))
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "the shares \"%s\": expected auto, or %d whole numbers from 0 to %d, one for each "
                "rank, with "
                "commas, and not all 0",
                given, board_count, MOST_SHARE);
}

static void add_stage(struct mapping_layout *layout, uint32_t rows, uint32_t columns)
{
    layout->stages[layout->stage_count++] =
        (struct mapping_stage){0, layout->member_count, rows, columns};
    layout->member_count += rows * columns;
}

static ebb_status parse_meshes(const char *given, uint32_t board_count,
                               struct mapping_layout *layout, ebb_error *error)
{
    const char *text = given;
    if (!strcmp(text, "data") || !strcmp(text, "tensor"))
        add_stage(layout, *text == 'd' ? board_count : 1, *text == 'd' ? 1 : board_count);
    while (!strcmp(text, "pipeline") && layout->member_count < board_count)
        add_stage(layout, 1, 1);
    if (layout->stage_count > 0)
        return EBB_OK;
    do {
        uint32_t rows = take_number(&text, MAPPING_MAX_BOARDS);
        uint32_t columns = take_any_of(&text, "xX") ? take_number(&text, MAPPING_MAX_BOARDS) : 1;
        if (MIN(rows, columns) == 0 || MAX(rows, columns) == NO_NUMBER || (*text && *text != ','))
            return fail(
                error, EBB_INVALID,
                "the layout \"%s\": expected data, pipeline, tensor, or each stage's boards "
                "as DATAxTENSOR, such as 2x1,1x2",
                given);
        if (layout->member_count + rows * columns > board_count)
            return fail(error, EBB_INVALID, "the layout \"%s\" needs more boards than the %u here",
                        given, board_count);
        add_stage(layout, rows, columns);
    } while (take_any_of(&text, ","));
    return EBB_OK;
}

bool forced_shares_are_auto(const struct ebb_cluster_options *options)
{
    return options->shares && strcmp(options->shares, "auto") == 0;
}

ebb_status forced_parse(const struct ebb_cluster_options *options, int board_count,
                        struct mapping_layout *layout, uint32_t shares[MAPPING_MAX_BOARDS],
                        ebb_error *error)
{
    *layout = (struct mapping_layout){.micro_batches = options->micro_batches};
    if (options->micro_batches > MAPPING_MAX_MICRO_BATCHES)
        return fail(error, EBB_INVALID, "there are %u micro-batches, and the limit is %d",
                    options->micro_batches, MAPPING_MAX_MICRO_BATCHES);
    TRY(parse_shares(forced_shares_are_auto(options) ? NULL : options->shares, board_count, shares,
                     error));
    uint32_t boards[MAPPING_MAX_BOARDS] = {0}, working_count = 0;
    for (uint32_t rank = 0; rank < (uint32_t)board_count; rank++) {
        boards[working_count] = rank;
        shares[working_count] = shares[rank];
        working_count += shares[rank] > 0;
    }
    TRY(parse_meshes(options->layout, working_count, layout, error));
    for (const struct mapping_stage *stage = layout->stages;
         stage < layout->stages + layout->stage_count; stage++) {
        const uint32_t *own = shares + stage->first_member;
        for (uint32_t i = 0; i < stage->rows * stage->columns; i++)
            layout->members[stage->first_member + i] =
                (struct mapping_member){boards[stage->first_member + i],
                                        own[i - i % stage->columns], own[i % stage->columns]};
    }
    return EBB_OK;
}

static double seconds_of(const struct mapping_piece *piece)
{
    return piece->forward_seconds + piece->backward_seconds + piece->update_seconds;
}

static void place_cuts(const struct mapping_problem *problem, const uint32_t *shares,
                       struct mapping_layout *layout)
{
    double all_seconds = 0, all_shares = 0, seconds = 0, passed_shares = 0;
    for (size_t i = 0; i < problem->piece_count; i++)
        all_seconds += seconds_of(&problem->pieces[i]);
    for (uint32_t i = 0; i < layout->member_count; i++)
        all_shares += shares[i];
    for (uint32_t stage = 1, piece = 0, member = 0; stage < layout->stage_count; stage++) {
        while (member < layout->stages[stage].first_member)
            passed_shares += shares[member++];
        double wanted_seconds = all_seconds * passed_shares / all_shares;
        do
            seconds += seconds_of(&problem->pieces[piece++]);
        while (piece + layout->stage_count - stage < problem->piece_count &&
               seconds + seconds_of(&problem->pieces[piece]) / 2 < wanted_seconds);
        layout->stages[stage].first_piece = piece;
    }
}

ebb_status forced_complete(const struct mapping_problem *problem,
                           const uint32_t shares[MAPPING_MAX_BOARDS], struct mapping_layout *layout,
                           ebb_error *error)
{
    if (layout->stage_count > problem->piece_count)
        return fail(error, EBB_INVALID,
                    "the layout has %u stages, and the model has only %zu layers with weights",
                    layout->stage_count, problem->piece_count);
    place_cuts(problem, shares, layout);
    uint32_t most = problem->batch, rows = 1;
    for (size_t i = 0; i < problem->piece_count; i++) {
        const struct mapping_piece *piece = &problem->pieces[i];
        most = piece->mixes_samples ? 1 : most;
        if (piece->mixes_samples && layout->micro_batches > 1)
            return fail(error, EBB_INVALID,
                        "%s needs the whole batch at once, as BatchNorm does, so there can be no "
                        "micro-batches. Try --freeze-norm",
                        piece->name ? piece->name : "a layer");
    }
    for (uint32_t stage = 0; stage < layout->stage_count; stage++)
        rows = MAX(rows, layout->stages[stage].rows);
    if (layout->micro_batches == 0 && layout->stage_count > 1)
        layout->micro_batches = MIN(MICRO_BATCHES_PER_STAGE * layout->stage_count,
                                    MIN(problem->batch / rows, MAPPING_MAX_MICRO_BATCHES));
    layout->micro_batches = MAX(MIN(layout->micro_batches, most), 1);
    return EBB_OK;
}
