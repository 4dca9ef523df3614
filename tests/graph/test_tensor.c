/* Element types, shapes and boxes. */
#include "base/sizes.h"
#include "graph/slicing/grid.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

static void sixteen_bits_survive_a_round_trip(void)
{
    static const enum dtype types[] = {DTYPE_F16, DTYPE_BF16};
    for (size_t t = 0; t < COUNT_OF(types); t++) {
        int wrong = 0;
        for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
            uint16_t stored = (uint16_t)bits, back;
            float number;
            dtype_convert(DTYPE_F32, &number, types[t], &stored, 1);
            dtype_convert(types[t], &back, DTYPE_F32, &number, 1);
            wrong += back != stored && !isnan(number);
        }
        CU_ASSERT(wrong == 0);
    }
}

static void halves_round_to_nearest_even(void)
{
    const float numbers[] = {1, -2, 1 + 0x1p-11f, 1 + 0x3p-11f, 65504, 65520, 0x1p-24f, 0x1p-26f};
    const uint16_t wanted[] = {0x3c00, 0xc000, 0x3c00, 0x3c02, 0x7bff, 0x7c00, 1, 0};
    uint16_t got[COUNT_OF(wanted)];
    dtype_convert(DTYPE_F16, got, DTYPE_F32, numbers, COUNT_OF(numbers));
    CU_ASSERT(memcmp(got, wanted, sizeof got) == 0);
}

static void integers_convert_as_casts(void)
{
    const float numbers[] = {-1.9f, 0.5f, NAN, 1e30f};
    int64_t integers[4];
    uint8_t truths[4];
    dtype_convert(DTYPE_I64, integers, DTYPE_F32, numbers, 4);
    CU_ASSERT(integers[0] == -1 && integers[1] == 0 && integers[2] == 0 &&
              integers[3] == INT64_MAX);
    dtype_convert(DTYPE_BOOL, truths, DTYPE_F32, numbers, 2);
    CU_ASSERT(truths[0] == 1 && truths[1] == 1);
    dtype_convert(DTYPE_I64, integers, DTYPE_I8, (int8_t[]){-128, 127}, 2);
    CU_ASSERT(integers[0] == -128 && integers[1] == 127);
}

static void shapes_broadcast_and_have_limits(void)
{
    struct shape joint;
    CU_ASSERT(shape_broadcast(&SHAPE(4, 1, 3), &SHAPE(2, 1), &joint));
    CU_ASSERT_STRING_EQUAL(format_shape(&joint).text, "[4, 2, 3]");
    CU_ASSERT(!shape_broadcast(&SHAPE(4, 3), &SHAPE(2), &joint));
    CU_ASSERT(shape_is_valid(&SHAPE(0, 5)) && !shape_is_valid(&SHAPE(-1)));
    CU_ASSERT(!shape_is_valid(&SHAPE(0, INT64_C(1) << 32, INT64_C(1) << 32)));
}

static void the_cells_of_a_grid_cover_a_tensor_once(void)
{
    enum { ELEMENTS = 5 * 7 * 3 };
    const struct shape shape = SHAPE(5, 7, 3);
    const struct grid grid = {{2, 4, 2}};
    int64_t indices[ELEMENTS], copy[ELEMENTS] = {0}, held[ELEMENTS], covered = 0;
    for (int64_t i = 0; i < ELEMENTS; i++)
        indices[i] = i;
    struct tensor from = tensor_whole(DTYPE_I64, &shape, indices);
    struct tensor to = tensor_whole(DTYPE_I64, &shape, copy);
    for (int64_t number = 0; number < grid_cell_count(&grid, &shape); number++) {
        struct tensor cell = grid_cell(&grid, DTYPE_I64, &shape, number);
        cell.data = held;
        tensor_copy_overlap(&cell, &from);
        for (int64_t i = 0; i < shape_elements(&cell.shape); i++)
            covered += held[i] == tensor_whole_index(&cell, i);
        tensor_copy_overlap(&to, &cell);
    }
    CU_ASSERT(covered == ELEMENTS && memcmp(copy, indices, sizeof copy) == 0);
}

static void state_is_cut_to_the_tile_size(void)
{
    struct grid matrix = grid_of_state(&SHAPE(768, 50257), DTYPE_F32, 2 * MIB);
    CU_ASSERT(matrix.lengths[0] == 768 && matrix.lengths[1] == 512);
    struct grid filters = grid_of_state(&SHAPE(512, 3, 3, 512), DTYPE_F32, 2 * MIB);
    CU_ASSERT(filters.lengths[0] == 64 && filters.lengths[3] == 512);
}

TEST_MAIN(TEST(sixteen_bits_survive_a_round_trip), TEST(halves_round_to_nearest_even),
          TEST(integers_convert_as_casts), TEST(shapes_broadcast_and_have_limits),
          TEST(the_cells_of_a_grid_cover_a_tensor_once), TEST(state_is_cut_to_the_tile_size))
