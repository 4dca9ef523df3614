/* What raw sources share: the cache and windows over it. And the fingerprints of data sets. */
#include "base/sizes.h"
#include "data/binding/data.h"
#include "data/sources/cache.h"
#include "tests/io/data_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define COUNT 40000

static int preparations;

static ebb_status write_counts(void *fails, struct cache_writer *writer, ebb_error *error)
{
    preparations++;
    for (int32_t i = 0; i < COUNT; i++) {
        TRY(cache_append(writer, 0, &i, sizeof i, error));
        TRY(cache_append(writer, 2, &(int32_t){-i}, sizeof i, error));
    }
    return fails ? fail(error, EBB_INVALID, "bad row") : EBB_OK;
}

static ebb_status open_counts(uint64_t stamp, bool fails, struct cache *cache)
{
    struct ebb_data_options options = {.scratch_dir = test_path(""),
                                       .cache_dir = test_path("kept")};
    struct source_request request = {test_path(""), &options};
    cache_close(cache);
    return cache_open(&request, &(struct cache_key){"counts1", 0, stamp}, write_counts,
                      fails ? &fails : NULL, cache, &test_error);
}

static void a_cache_is_made_once_and_whole(void)
{
    struct cache cache = {0};
    REQUIRE_OK(open_counts(1, false, &cache));
    CHECK_FAILS(open_counts(2, true, &cache), EBB_INVALID, "bad row");
    REQUIRE_OK(open_counts(1, false, &cache));
    CU_ASSERT_EQUAL(preparations, 2);
    int32_t last;
    REQUIRE_OK(cache_read(&cache, 2, (COUNT - 1) * sizeof last, &last, sizeof last, &test_error));
    CU_ASSERT_EQUAL(last, 1 - COUNT);
    REQUIRE(!truncate(cache.file.name, 100000));
    REQUIRE_OK(open_counts(1, false, &cache));
    CU_ASSERT_EQUAL(preparations, 3);

    const char *const old[] = {write_parts("kept/old.ebbcache", "", 0, "", 0),
                               write_parts("kept/mine.txt", "", 0, "", 0)};
    for (size_t i = 0; i < COUNT_OF(old); i++)
        REQUIRE(!utimensat(AT_FDCWD, old[i], (struct timespec[]){{1000}, {1000}}, 0));
    REQUIRE_OK(open_counts(1, false, &cache));
    CU_ASSERT(access(old[0], F_OK) && !access(old[1], F_OK));
    cache_close(&cache);
}

static void windows_overlap(void)
{
    struct cache cache = {0};
    struct array array;
    REQUIRE_OK(open_counts(1, false, &cache));
    REQUIRE_OK(cache_array(&cache, 0, DTYPE_I32, &array, &test_error));
    cache_close(&cache);
    array_cut_windows(&array, 10, 2, &SHAPE(100, 3));
    int64_t got[6], wanted[] = {13, 14, 14, 15, 16, 16};
    REQUIRE_OK(array.read(&array, 4, 6, DTYPE_I64, got, &test_error));
    CU_ASSERT(!memcmp(got, wanted, sizeof got));
    array_close(&array);
}

static uint64_t fingerprint_of(const char *name)
{
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_info info = {sizeof info};
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,size=32", &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, test_path(name), NULL, &data, &test_error));
    ebb_data_describe(data, &info);
    ebb_data_close(data);
    ebb_model_close(model);
    return info.fingerprint;
}

/* The larger size has its fingerprint remembered. */
static void a_fingerprint_follows_contents(void)
{
    static uint8_t pixels[17000][1024], labels[17000];
    const size_t sizes[] = {10, COUNT_OF(pixels)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t count = sizes[i];
        char shape[32], label_shape[32];
        snprintf(shape, sizeof shape, "%zu, 1024", count);
        snprintf(label_shape, sizeof label_shape, "%zu,", count);
        write_npy("y.npy", "|u1", label_shape, labels, count);
        write_npy("x.npy", "|u1", shape, pixels, count * 1024);
        uint64_t first = fingerprint_of("x.npy");
        REQUIRE(!rename(test_path("x.npy"), test_path("images.npy")));
        CU_ASSERT(fingerprint_of("images.npy") == first);
        pixels[count / 2][500]++;
        write_npy("images.npy", "|u1", shape, pixels, count * 1024);
        uint64_t second = fingerprint_of("images.npy");
        labels[count - 1]++;
        write_npy("y.npy", "|u1", label_shape, labels, count);
        CU_ASSERT(second != first && fingerprint_of("images.npy") != second);
    }
}

TEST_MAIN(TEST(a_cache_is_made_once_and_whole), TEST(windows_overlap),
          TEST(a_fingerprint_follows_contents))
