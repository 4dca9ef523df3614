#include "planner/mapping/chain.h"

#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>

static bool is_amount(double number)
{
    return isfinite(number) && number >= 0;
}

static ebb_status check_piece(const struct mapping_piece *piece, size_t index, ebb_error *error)
{
    if (!is_amount(piece->forward_seconds) || !is_amount(piece->backward_seconds) ||
        !is_amount(piece->update_seconds) || !is_amount(piece->micro_batch_seconds))
        return fail(error, EBB_INVALID, "layer %zu has a time that is negative or not finite",
                    index + 1);
    if (!(piece->split_share >= 0 && piece->split_share <= 1 && piece->split_state_share >= 0 &&
          piece->split_state_share <= 1))
        return fail(error, EBB_INVALID, "layer %zu has a share outside 0 to 1", index + 1);
    if (piece->tied_bytes > 0 && piece->tied_piece >= index)
        return fail(error, EBB_INVALID, "layer %zu is tied to one that is not before it",
                    index + 1);
    return EBB_OK;
}

static ebb_status check_board(const struct mapping_problem *problem, size_t index, ebb_error *error)
{
    const struct mapping_board *board = &problem->boards[index];
    if (!is_amount(board->speed) || board->speed == 0 || !is_amount(board->read_bytes_per_second) ||
        !is_amount(board->write_bytes_per_second))
        return fail(error, EBB_INVALID, "board %zu has no usable speed", index);
    for (size_t to = 0; to < problem->board_count; to++) {
        const struct mapping_link *link = &problem->links[index * problem->board_count + to];
        if (to != index && !(link->bytes_per_second > 0 && is_amount(link->latency_seconds) &&
                             is_amount(link->cpu_seconds_per_byte)))
            return fail(error, EBB_INVALID,
                        "the link from board %zu to board %zu has no usable rate or latency", index,
                        to);
    }
    return EBB_OK;
}

static ebb_status check_problem(const struct mapping_problem *problem, ebb_error *error)
{
    if (problem->board_count < 1 || problem->board_count > MAPPING_MAX_BOARDS)
        return fail(error, EBB_INVALID, "there are %zu boards, and there may be 1 to %d",
                    problem->board_count, MAPPING_MAX_BOARDS);
    if (problem->piece_count < 1 || problem->piece_count > INT32_MAX || problem->batch < 1)
        return fail(error, EBB_INVALID, "a step of %zu layers and %u samples cannot be mapped",
                    problem->piece_count, problem->batch);
    for (size_t i = 0; i < problem->piece_count; i++)
        TRY(check_piece(&problem->pieces[i], i, error));
    for (size_t i = 0; i < problem->board_count; i++)
        TRY(check_board(problem, i, error));
    return EBB_OK;
}

static struct divisible plus(struct divisible sum, double amount, double split_fraction)
{
    return (struct divisible){sum.whole + amount, sum.split + amount * split_fraction};
}

static struct span with_piece(const struct span *sum, const struct mapping_piece *piece)
{
    double fraction = piece->split_share, state_fraction = piece->split_state_share;
    return (struct span){
        plus(sum->forward_seconds, piece->forward_seconds, fraction),
        plus(sum->backward_seconds, piece->backward_seconds, fraction),
        plus(sum->update_seconds, piece->update_seconds, state_fraction),
        plus(sum->micro_batch_seconds, piece->micro_batch_seconds, state_fraction),
        plus(sum->state_bytes, (double)piece->state_bytes, state_fraction),
        plus(sum->gradient_bytes, (double)piece->gradient_bytes, state_fraction),
        plus(sum->activation_bytes, (double)piece->activation_bytes, fraction),
        plus(sum->split_bytes, (double)piece->split_bytes, 0),
        plus(sum->split_exchanges, piece->split_exchanges, 0),
        plus(sum->mixed_bytes, (double)piece->mixed_bytes, 0),
        plus(sum->mixed_exchanges, piece->mixed_exchanges, 0),
    };
}

ebb_status chain_make(struct chain *chain, const struct mapping_problem *problem, ebb_error *error)
{
    *chain =
        (struct chain){problem, (uint32_t)problem->piece_count, (uint32_t)problem->board_count};
    TRY(check_problem(problem, error));
    chain->before = calloc(problem->piece_count + 1, sizeof *chain->before);
    chain->tied = calloc(problem->piece_count, sizeof *chain->tied);
    if (!chain->before || !chain->tied)
        return fail_memory(error);
    for (uint32_t i = 0; i < chain->piece_count; i++) {
        const struct mapping_piece *piece = &problem->pieces[i];
        chain->before[i + 1] = with_piece(&chain->before[i], piece);
        if (piece->tied_bytes > 0)
            chain->tied[chain->tied_count++] = i;
        if (piece->mixes_samples && !chain->mixer)
            chain->mixer = piece;
    }
    chain->most_micro_batches = chain->mixer ? 1 : MIN(problem->batch, MAPPING_MAX_MICRO_BATCHES);
    for (uint32_t from = 0, count = chain->board_count; from < count; from++)
        for (uint32_t to = 0; to < count; to++)
            if (to != from)
                chain->cpu_seconds_per_byte[from] +=
                    problem->links[from * count + to].cpu_seconds_per_byte / (count - 1);
    return EBB_OK;
}

void chain_free(struct chain *chain)
{
    free(chain->before);
    free(chain->tied);
}

static struct divisible minus(struct divisible to, struct divisible from)
{
    return (struct divisible){to.whole - from.whole, to.split - from.split};
}

struct span chain_span(const struct chain *chain, uint32_t first, uint32_t end)
{
    const struct span *from = &chain->before[first], *to = &chain->before[end];
    return (struct span){
        minus(to->forward_seconds, from->forward_seconds),
        minus(to->backward_seconds, from->backward_seconds),
        minus(to->update_seconds, from->update_seconds),
        minus(to->micro_batch_seconds, from->micro_batch_seconds),
        minus(to->state_bytes, from->state_bytes),
        minus(to->gradient_bytes, from->gradient_bytes),
        minus(to->activation_bytes, from->activation_bytes),
        minus(to->split_bytes, from->split_bytes),
        minus(to->split_exchanges, from->split_exchanges),
        minus(to->mixed_bytes, from->mixed_bytes),
        minus(to->mixed_exchanges, from->mixed_exchanges),
    };
}

void chain_worsen_link(const struct chain *chain, uint32_t a, uint32_t b, struct mapping_link *link)
{
    const struct mapping_link *there = &chain->problem->links[a * chain->board_count + b];
    const struct mapping_link *back = &chain->problem->links[b * chain->board_count + a];
    double rate = MIN(there->bytes_per_second, back->bytes_per_second);
    double latency_seconds = MAX(there->latency_seconds, back->latency_seconds);
    link->bytes_per_second = MIN(link->bytes_per_second, rate);
    link->latency_seconds = MAX(link->latency_seconds, latency_seconds);
}
