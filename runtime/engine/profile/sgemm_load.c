#include "runtime/engine/profile/sgemm_load.h"

#include "base/clock.h"
#include "base/random.h"
#include "base/sizes.h"

#define LARGEST_SIDE 1024
#define SMALLEST_SIDE 64

static uint64_t matrices_bytes(int64_t rows, int64_t side)
{
    return (uint64_t)((2 * rows + side) * side) * sizeof(float);
}

ebb_status sgemm_load_open_tall(struct sgemm_load *load, const struct board *board, int64_t rows,
                                int64_t side, uint64_t room_bytes, ebb_error *error)
{
    while (rows > side && matrices_bytes(rows, side) > room_bytes)
        rows /= 2;
    TRY(arena_map(&load->arena, matrices_bytes(rows, side), &board->topology, error));
    float *a = (float *)load->arena.memory, *b = a + rows * side, *c = b + side * side;
    /* Equal operands would switch few bits, and draw less power than real ones. */
    for (int64_t i = 0; i < (rows + side) * side; i++)
        a[i] = random_uniform(0, (uint64_t)i) - 0.5f;
    load->board = board;
    load->product = (struct gemm){rows, side, side, a, b, c, side, side, side, .alpha = 1};
    return EBB_OK;
}

ebb_status sgemm_load_open(struct sgemm_load *load, const struct board *board, uint64_t room_bytes,
                           ebb_error *error)
{
    int64_t side = LARGEST_SIDE;
    while (side > SMALLEST_SIDE && matrices_bytes(side, side) > room_bytes)
        side /= 2;
    return sgemm_load_open_tall(load, board, side, side, room_bytes, error);
}

void sgemm_load_close(struct sgemm_load *load)
{
    arena_unmap(&load->arena);
}

double sgemm_load_run(const struct sgemm_load *load, double seconds)
{
    const struct gemm *product = &load->product;
    double flops = 2 * (double)(product->m * product->n * product->k), best = 0;
    double end = clock_seconds() + seconds;
    cpu_set_t before;
    topology_enter(&load->board->topology, &before);
    do {
        double start = clock_seconds();
        gemm_parallel(product, load->board->pool);
        double rate = flops / (clock_seconds() - start);
        best = MAX(best, rate);
    } while (clock_seconds() < end);
    topology_leave(&load->board->topology, &before);
    return best;
}
