#include "runtime/dynamic/tape.h"

#include "base/clock.h"

#include <string.h>

static uint64_t frame_count(const struct tape *tape)
{
    return tape->arena.bytes / TAPE_BLOCK_BYTES;
}

ebb_status tape_open(struct tape *tape, struct board *board, uint64_t bytes, ebb_error *error)
{
    *tape = (struct tape){board};
    TRY(board_map_for_paging(board, &tape->arena, bytes, error));
    tape->frames = calloc(frame_count(tape), sizeof *tape->frames);
    if (tape->frames)
        return EBB_OK;
    tape_close(tape);
    return fail_memory(error);
}

void tape_close(struct tape *tape)
{
    arena_unmap(&tape->arena);
    free(tape->frames);
    vector_free(&tape->blocks);
    *tape = (struct tape){0};
}

void tape_rewind(struct tape *tape)
{
    tape->used_bytes = tape->blocks.count = 0;
    tape->traffic = (struct ebb_report){0};
}

ebb_status tape_extend(struct tape *tape, uint64_t bytes, uint64_t *offset, ebb_error *error)
{
    *offset = tape->used_bytes;
    tape->used_bytes += round_up(bytes, sizeof(int64_t));
    uint64_t end = round_up(tape->used_bytes, TAPE_BLOCK_BYTES);
    if (end > tape->arena.bytes && end > tape->file_bytes) {
        if (tape->board->options->no_paging)
            return fail(error, EBB_NO_PLAN,
                        "the values along this path take more than the %s that the budget leaves "
                        "for them, and --no-paging keeps them off the storage",
                        format_bytes(tape->arena.bytes).text);
        end = round_up(end + end / 4, TAPE_BLOCK_BYTES);
        TRY(board_reserve_pages(tape->board, tape->file_offset + end, error));
        tape->file_bytes = end;
    }
    for (uint64_t block = tape->blocks.count; block * TAPE_BLOCK_BYTES < tape->used_bytes;
         block++) {
        if (!vector_push(&tape->blocks, (struct tape_block){0}))
            return fail_memory(error);
        if (block < frame_count(tape))
            tape->frames[block] = (struct tape_frame){block};
    }
    return EBB_OK;
}

static ebb_status move_block(struct tape *tape, uint64_t block, char *memory, bool is_write,
                             ebb_error *error)
{
    struct pager *pager = tape->board->pager;
    struct transfer transfer = {is_write, memory, tape->file_offset + block * TAPE_BLOCK_BYTES,
                                TAPE_BLOCK_BYTES, &tape->blocks.items[block].checksum};
    double start = clock_seconds();
    TRY(pager_await(pager, pager_start(pager, &transfer), error));
    tape->blocks.items[block].is_in_file = true;
    tape->traffic.stall_seconds += clock_seconds() - start;
    *(is_write ? &tape->traffic.paged_out_bytes : &tape->traffic.paged_in_bytes) +=
        TAPE_BLOCK_BYTES;
    return EBB_OK;
}

static ebb_status reach_block(struct tape *tape, uint64_t block, bool changes, char **memory,
                              ebb_error *error)
{
    struct tape_frame *frame = &tape->frames[block % frame_count(tape)];
    *memory = tape->arena.memory + block % frame_count(tape) * TAPE_BLOCK_BYTES;
    if (frame->block != block) {
        if (frame->is_dirty)
            TRY(move_block(tape, frame->block, *memory, true, error));
        if (tape->blocks.items[block].is_in_file)
            TRY(move_block(tape, block, *memory, false, error));
        *frame = (struct tape_frame){block};
    }
    frame->is_dirty |= changes;
    return EBB_OK;
}

static void add_floats(float *restrict sums, const float *restrict terms, uint64_t count)
{
#pragma omp simd
    for (uint64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

ebb_status tape_access(struct tape *tape, enum tape_access access, uint64_t offset, uint64_t bytes,
                       void *elements, ebb_error *error)
{
    for (uint64_t done = 0, chunk; done < bytes; done += chunk) {
        uint64_t within = (offset + done) % TAPE_BLOCK_BYTES;
        char *held;
        chunk = MIN(bytes - done, TAPE_BLOCK_BYTES - within);
        TRY(reach_block(tape, (offset + done) / TAPE_BLOCK_BYTES, access != TAPE_READ, &held,
                        error));
        held += within;
        if (access == TAPE_READ)
            memcpy((char *)elements + done, held, chunk);
        else if (access == TAPE_WRITE)
            memcpy(held, (char *)elements + done, chunk);
        else if (access == TAPE_ADD)
            add_floats((float *)held, (float *)elements + done / sizeof(float),
                       chunk / sizeof(float));
        else
            memset(held, 0, chunk);
    }
    return EBB_OK;
}
