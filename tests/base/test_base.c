/* Messages, containers, random numbers and the thread pool. */
#include "base/pool.h"
#include "base/random.h"
#include "base/region.h"
#include "base/sizes.h"
#include "base/table.h"
#include "base/vector.h"
#include "tests/support/test.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

static void messages_stay_one_line_of_text(void)
{
    ebb_error error;
    CU_ASSERT(fail_errno(&error, EBB_FAILED, ENOSPC, "cannot write %s", "a\nb\033[2J") ==
              EBB_FAILED);
    error_prefix(&error, "step %d", 3);
    CU_ASSERT_STRING_EQUAL(error.message, "step 3: cannot write a?b?[2J: No space left on device");
    for (int i = 0; i < 1000; i++)
        error_append(&error, " and more");
    CU_ASSERT(strlen(error.message) == sizeof error.message - 1);
}

static void sizes_read_as_people_say_them(void)
{
    CU_ASSERT_STRING_EQUAL(format_bytes(512).text, "512 B");
    CU_ASSERT_STRING_EQUAL(format_bytes(1536).text, "1.5 KiB");
    CU_ASSERT_STRING_EQUAL(format_bytes(41 * MIB).text, "41 MiB");
    CU_ASSERT_STRING_EQUAL(format_bytes(UINT64_MAX).text, "16 EiB");
    CU_ASSERT(ceil_div(-3, 2) == -1 && floor_div(-3, 2) == -2 && ceil_div(3, 2) == 2);
}

static void structs_of_another_age_agree(void)
{
    struct {
        size_t size;
        int old, added;
    } ours = {sizeof ours, 1, 2}, theirs = {sizeof(size_t) + sizeof(int), 7, 8};
    sized_struct_write(&theirs, &ours, sizeof ours);
    CU_ASSERT(theirs.size < sizeof ours && theirs.old == 1 && theirs.added == 8);
    sized_struct_read(&ours, sizeof ours, &theirs);
    CU_ASSERT(ours.size == sizeof ours && ours.old == 1 && ours.added == 0);
}

static void containers_keep_what_they_are_given(void)
{
    struct table table = {0};
    struct region region = {0};
    VECTOR(const char *) names = {0};
    for (uint64_t i = 0; i < 5000; i++)
        REQUIRE(vector_push(&names, region_format(&region, "name %d", (int)i)) &&
                table_put(&table, fingerprint_text(names.items[i], 0), i));
    uint64_t index = 0;
    CU_ASSERT(table_get(&table, fingerprint_text("name 4321", 0), &index));
    CU_ASSERT_STRING_EQUAL(names.items[index], "name 4321");
    CU_ASSERT(!table_get(&table, fingerprint_text("name 5000", 0), NULL));
    CU_ASSERT(table_put(&table, 0, 1) && table_put(&table, 0, 2) && table.count == 5001);
    CU_ASSERT(region_alloc(&region, SIZE_MAX / 2, 4) == NULL);
    table_free(&table);
    vector_free(&names);
    region_free(&region);
}

static void a_shuffle_is_a_permutation(void)
{
    static const uint64_t counts[] = {1, 2, 5, 64, 1000};
    for (size_t c = 0; c < COUNT_OF(counts); c++) {
        bool seen[1000] = {0};
        uint64_t distinct = 0, unmoved = 0;
        for (uint64_t i = 0; i < counts[c]; i++) {
            uint64_t place = random_shuffle(7, i, counts[c]);
            REQUIRE(place < counts[c]);
            distinct += !seen[place];
            unmoved += place == i;
            seen[place] = true;
        }
        CU_ASSERT(distinct == counts[c] && unmoved < 10);
    }
}

static void random_numbers_have_their_moments(void)
{
    enum { DRAWS = 100000 };
    double uniform = 0, normal = 0, square = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        uniform += random_uniform(1, i);
        normal += random_normal(2, i);
        square += pow(random_normal(2, i), 2);
    }
    CU_ASSERT(fabs(uniform / DRAWS - 0.5) < 0.005);
    CU_ASSERT(fabs(normal / DRAWS) < 0.01 && fabs(square / DRAWS - 1) < 0.02);
}

static void normal_numbers_follow_the_plain_formula(void)
{
    enum { DRAWS = 5003, FIRST = 7 };
    float numbers[DRAWS];
    random_normals(2, FIRST, DRAWS, numbers);
    int wrong = 0;
    for (uint64_t i = 0; i < DRAWS; i++) {
        uint64_t bits = random_bits(2, FIRST + i);
        double radius = sqrt(-2 * log(ldexp((double)(bits >> 40) + 1, -24)));
        double wanted = radius * cos(2 * M_PI * ldexp((double)(bits & 0xffffff), -24));
        wrong += !(fabs(numbers[i] - wanted) < 3e-6) || numbers[i] != random_normal(2, FIRST + i);
    }
    CU_ASSERT(wrong == 0);
}

static void count_visit(void *context, size_t item, int worker)
{
    ((int *)context)[item] += worker >= 0 && worker < 4;
}

static void the_pool_runs_each_item_once(void)
{
    struct pool *pool;
    CHECK_FAILS(pool_create(0, NULL, &pool, &test_error), EBB_INVALID, "thread count");
    REQUIRE_OK(pool_create(4, NULL, &pool, &test_error));
    int visits[40] = {0};
    for (size_t round = 0; round < 4000; round++) {
        pool_run(pool, round % 40 + 1, count_visit, visits);
        if (round % 1000 == 0)
            usleep(2000); /* long enough for the workers to fall asleep */
    }
    for (int i = 0; i < 40; i++)
        CU_ASSERT(visits[i] == 100 * (40 - i));
    pool_destroy(pool);
}

TEST_MAIN(TEST(messages_stay_one_line_of_text), TEST(sizes_read_as_people_say_them),
          TEST(structs_of_another_age_agree), TEST(containers_keep_what_they_are_given),
          TEST(a_shuffle_is_a_permutation), TEST(random_numbers_have_their_moments),
          TEST(normal_numbers_follow_the_plain_formula), TEST(the_pool_runs_each_item_once))
