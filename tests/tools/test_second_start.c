/* Large data is not read through more often than it must be, since a card reads slowly. */
#include "base/sizes.h"
#include "tests/support/test.h"
#include "tests/tools/files.h"

#include <stdio.h>
#include <stdlib.h>

#define OPTIONS(...) ((struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})

static uint64_t bytes_read_so_far(void)
{
    char line[64];
    FILE *counts = fopen("/proc/self/io", "r");
    REQUIRE(counts && fgets(line, sizeof line, counts));
    fclose(counts);
    return strtoull(line + sizeof "rchar:", NULL, 10);
}

struct opening {
    uint64_t read_bytes;
    struct ebb_data_info info;
};

static struct opening open_once(ebb_model *model, const char *path, struct ebb_data_options options)
{
    ebb_data *data;
    uint64_t before = bytes_read_so_far();
    options.cache_dir = "cache";
    REQUIRE_OK(ebb_data_open(model, path, &options, &data, &test_error));
    struct opening opening = {bytes_read_so_far() - before, {sizeof opening.info}};
    ebb_data_describe(data, &opening.info);
    ebb_data_close(data);
    return opening;
}

static void the_split_of_overlapping_windows_is_kept(void)
{
    enum { WINDOWS = 1100, ROWS = 4096, STRIDE = 100 };
    float *values = calloc((size_t)WINDOWS * ROWS, sizeof *values);
    REQUIRE(values);
    for (size_t window = 0; window < WINDOWS; window++)
        for (size_t row = 0; row < ROWS; row++)
            values[window * ROWS + row] = (float)(window * STRIDE + row);
    write_npy("x.npy", "<f4", "1100, 4096", values, sizeof *values * WINDOWS * ROWS);
    free(values);
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("zoo:mlp,length=4096,channels=1,width=1", &model, &test_error));
    struct ebb_data_options options = OPTIONS(.unlabelled = true, .part_to = 0.5);
    struct opening first = open_once(model, "x.npy", options);
    struct opening second = open_once(model, "x.npy", options);
    CU_ASSERT(first.read_bytes > 16 * MIB && second.read_bytes < MIB);
    CU_ASSERT(second.info.fingerprint == first.info.fingerprint);
    CU_ASSERT(second.info.samples == ((1099 * STRIDE + ROWS) / 2 - ROWS) / STRIDE + 1);
    ebb_model_close(model);
}

static void the_cache_of_a_table_is_verified_once(void)
{
    enter_test_folder();
    FILE *table = fopen("table.csv", "w");
    REQUIRE(table);
    for (int row = 0; row < 270000; row++)
        fputs("1,2,3,4,5,6,7,8,9,1,2,3,4,5,6,7\n", table);
    REQUIRE(fclose(table) == 0);
    ebb_model *model;
    REQUIRE_OK(ebb_model_open("zoo:mlp,length=1,channels=16,width=1", &model, &test_error));
    struct ebb_data_options options = OPTIONS(.unlabelled = true, .no_standardize = true);
    open_once(model, "table.csv", options);
    CU_ASSERT(open_once(model, "table.csv", options).read_bytes > 16 * MIB);
    CU_ASSERT(open_once(model, "table.csv", options).read_bytes < 4 * MIB);
    ebb_model_close(model);
}

TEST_MAIN(TEST(the_split_of_overlapping_windows_is_kept),
          TEST(the_cache_of_a_table_is_verified_once))
