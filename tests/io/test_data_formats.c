/* Reading .npy, IDX, gzip and .npz, finding arrays by name, and staying out of the page cache. */
#include "base/sizes.h"
#include "data/column.h"
#include "data/formats.h"
#include "tests/io/data_files.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

static struct catalog catalog;
static struct array array;

static void close_all(void)
{
    array_close(&array);
    catalog_close(&catalog);
}

static ebb_status open_samples(const char *path)
{
    close_all();
    TRY(catalog_open(path, false, test_path(""), &catalog, &test_error));
    struct member *member = catalog_find_samples(&catalog);
    REQUIRE(member);
    return catalog_take(&catalog, member, &array, &test_error);
}

/* Every test array holds 0, 1, 2 and so on, as far as its type can. */
static void check_counts(const char *path, struct shape shape, size_t period)
{
    REQUIRE_OK(open_samples(path));
    REQUIRE(shape_equal(&array.shape, &shape));
    size_t count = (size_t)shape_elements(&shape), wrong = 0;
    float *values = calloc(count, sizeof *values);
    REQUIRE(values);
    REQUIRE_OK(array.read(&array, 0, 1, DTYPE_F32, values, &test_error));
    REQUIRE_OK(array.read(&array, 1, count - 1, DTYPE_F32, values + 1, &test_error));
    for (size_t i = 0; i < count; i++)
        wrong += values[i] != (float)(i % period);
    CHECK(!wrong, "%s: %zu elements are wrong", path, wrong);
    free(values);
    close_all();
}

#define CHECK_REFUSED(path, words)                                                                 \
    (CHECK_FAILS(open_samples(path), EBB_INVALID, words), close_all())

static const char *write_counts(const char *name, size_t samples)
{
    size_t count = samples * 250;
    int32_t *values = calloc(count, sizeof *values);
    REQUIRE(values);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)i;
    char shape[32];
    snprintf(shape, sizeof shape, "%zu, 250", samples);
    const char *path = write_npy(name, "<i4", shape, values, count * sizeof *values);
    free(values);
    return path;
}

static off_t size_of(const char *path)
{
    struct stat about;
    REQUIRE(!stat(path, &about));
    return about.st_size;
}

static const char *cut(const char *path, off_t bytes)
{
    REQUIRE(!truncate(path, size_of(path) - bytes));
    return path;
}

static const char *spoil(const char *path)
{
    FILE *file = fopen(path, "r+b");
    REQUIRE(file && !fseeko(file, size_of(path) / 2, SEEK_SET));
    fputs("spoilt", file);
    fclose(file);
    return path;
}

static const char *gzipped(const char *name, const char *path)
{
    FILE *in = fopen(path, "rb");
    gzFile out = gzopen(test_path(name), "wb1");
    REQUIRE(in && out);
    char buffer[4096];
    for (size_t bytes; (bytes = fread(buffer, 1, sizeof buffer, in));)
        gzwrite(out, buffer, (unsigned)bytes);
    fclose(in);
    gzclose(out);
    return test_path(name);
}

/* Every one of the members, whose names end with NULL, is a copy of `path`. */
static const char *zipped(const char *name, int method, const char *path,
                          const char *const *members)
{
    zip_t *zip = zip_open(test_path(name), ZIP_CREATE | ZIP_TRUNCATE, NULL);
    REQUIRE(zip);
    for (; *members; members++) {
        zip_int64_t index = zip_file_add(zip, *members, zip_source_file(zip, path, 0, -1), 0);
        REQUIRE(index >= 0 && !zip_set_file_compression(zip, (zip_uint64_t)index, method, 1));
    }
    REQUIRE(!zip_close(zip));
    return test_path(name);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void npy_of_every_type_and_byte_order(void)
{
    static const struct {
        const char *code;
        enum dtype dtype;
    } types[] = {{"b1", DTYPE_BOOL}, {"u1", DTYPE_U8},  {"u2", DTYPE_U16}, {"u4", DTYPE_U32},
                 {"u8", DTYPE_U64},  {"i1", DTYPE_I8},  {"i2", DTYPE_I16}, {"i4", DTYPE_I32},
                 {"i8", DTYPE_I64},  {"f2", DTYPE_F16}, {"f4", DTYPE_F32}, {"f8", DTYPE_F64}};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        bool is_bool = types[i].dtype == DTYPE_BOOL;
        size_t width = dtype_bytes(types[i].dtype);
        uint8_t little[32], big[32];
        dtype_convert(types[i].dtype, little, DTYPE_I64, (int64_t[]){0, 1, is_bool ? 0 : 2, 3}, 4);
        for (size_t byte = 0; byte < 4 * width; byte++)
            big[byte] = little[byte ^ (width - 1)];
        for (const char *order = "<>"; *order; order++) {
            const char type[] = {*order, types[i].code[0], types[i].code[1], '\0'};
            check_counts(write_npy("a.npy", type, "2, 2", *order == '<' ? little : big, 4 * width),
                         SHAPE(2, 2), is_bool ? 2 : 4);
        }
    }
}

static void npy_headers_of_other_versions_and_writers(void)
{
    const char *header = "{\"shape\":(3L,),\"fortran_order\":False,\"descr\":\"u1\"}";
    for (int version = 1; version <= 3; version++)
        check_counts(write_npy_header("a.npy", version, header, "\0\1\2", 3), SHAPE(3), 3);
    CHECK_REFUSED(write_npy_header("a.npy", 4, header, "\0\1\2", 3), "version 4");
}

static void fortran_order_is_transposed(void)
{
    enum { SAMPLES = 12000, ROWS = 2, COLUMNS = 3 };
    static float values[COLUMNS][ROWS][SAMPLES];
    for (int i = 0; i < SAMPLES * ROWS * COLUMNS; i++)
        values[i % COLUMNS][i / COLUMNS % ROWS][i / COLUMNS / ROWS] = (float)i;
    check_counts(write_npy_header("a.npy", 1,
                                  "{'descr': '<f4', 'fortran_order': True, 'shape': (12000, 2, 3)}",
                                  values, sizeof values),
                 SHAPE(SAMPLES, ROWS, COLUMNS), SIZE_MAX);
    CHECK_REFUSED(write_npy_header("a.npy", 1,
                                   "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 36000)}",
                                   values, sizeof values),
                  "ascontiguousarray");
}

static void bad_npy_files_say_what_is_wrong(void)
{
    CHECK_REFUSED(write_npy("a.npy", "|O", "1,", "", 0), "pickled");
    CHECK_REFUSED(write_npy("a.npy", "<U3", "1,", "", 0), "holds text");
    CHECK_REFUSED(write_npy("a.npy", "<c8", "1,", "", 0), "'<c8'");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "", "x", 1), "no samples");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "0, 3", "", 0), "no samples");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "-1,", "", 0), "damaged");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "99999999999999999999,", "", 0), "damaged");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "4294967296, 4294967296", "", 0), "over 2^40");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "1,1,1,1,1,1,1,1,1", "x", 1), "more than 8 axes");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "3,", "xy", 2), "a.npy is cut short");
    CHECK_REFUSED(write_npy("a.npy", "|u1", "1,", "xy", 2), "goes on after");
    CHECK_REFUSED(write_npy_header("a.npy", 1, "{'descr': [('a', '<f4')]}", "", 0), "records");
    CHECK_REFUSED(write_npy_header("a.npy", 1, "{'shape': (1,)}", "x", 1), "damaged");
    CHECK_REFUSED(write_parts("a.npy", "1,2,3\n", 6, "", 0), "not in a known format");
    CHECK_REFUSED(write_parts("a.npy", "", 0, "", 0), "is empty");
    const char *path = write_npy("a.npy", "|u1", "1,", "x", 1);
    while (size_of(path))
        CHECK_REFUSED(cut(path, 1), "a.npy");
}

static void idx_plain_and_gzipped(void)
{
    const char *path = write_parts("i", "\0\0\x0b\2\0\0\0\2\0\0\0\2", 12, "\0\0\0\1\0\2\0\3", 8);
    check_counts(path, SHAPE(2, 2), 4);
    check_counts(gzipped("i.gz", path), SHAPE(2, 2), 4);
    while (size_of(path))
        CHECK_REFUSED(cut(path, 1), path);
    CHECK_REFUSED(write_parts("i", "\0\0\x07\1\0\0\0\1", 8, "x", 1), "no known type");
    CHECK_REFUSED(write_parts("i", "\0\0\x08\xff", 4, "", 0), "more than 8 axes");
}

static void damaged_gzip_is_found_out(void)
{
    const char *path = write_counts("a.npy", 600);
    check_counts(gzipped("a.gz", path), SHAPE(600, 250), SIZE_MAX);
    CHECK_REFUSED(cut(test_path("a.gz"), 3), "cut short");
    CHECK_REFUSED(spoil(gzipped("a.gz", path)), "a.gz");
    CHECK_REFUSED(gzipped("a.gz", cut(path, 4)), "cut short");
    CHECK_REFUSED(gzipped("a.gz", write_npy("a.npy", "|u1", "999999999999,", "", 0)), "cut short");
    CHECK_REFUSED(gzipped("a.gz", write_npy("a.npy", "|u1", "1,", "xy", 2)), "goes on after");
}

static void npz_stored_and_compressed(void)
{
    const char *path = write_counts("a.npy", 600);
    const char *const *names = NAMES("other.npy", "notes.txt", "__MACOSX/._x.npy", "set/x.npy");
    check_counts(zipped("a.npz", ZIP_CM_STORE, path, names), SHAPE(600, 250), SIZE_MAX);
    REQUIRE_OK(open_samples(test_path("a.npz")));
    CHECK(!strcmp(array.file.name, test_path("a.npz")), "a stored member is read in place");
    CHECK(catalog.members.count == 2, "files that are not arrays are passed over");
    CHECK_REFUSED(cut(test_path("a.npz"), 100), "a.npz is damaged");

    check_counts(zipped("a.npz", ZIP_CM_DEFLATE, path, NAMES("x.npy")), SHAPE(600, 250), SIZE_MAX);
    CHECK_REFUSED(spoil(test_path("a.npz")), "x in ");
    CHECK_REFUSED(zipped("a.npz", ZIP_CM_STORE, cut(path, 4), NAMES("x.npy", "y.npy")),
                  "cut short");
    CHECK_REFUSED(zipped("a.npz", ZIP_CM_STORE, path, NAMES("data.pkl")), "holds no .npy");
}

/* Makes a folder of empty files, opens `leaf` in it, and says what is chosen. */
static const char *choice(const char *const *files, const char *leaf, bool held_out)
{
    static int folders;
    static char text[200];
    folders++;
    for (; *files; files++) {
        snprintf(text, sizeof text, "folder%d/%s", folders, *files);
        write_parts(text, "", 0, "", 0);
    }
    snprintf(text, sizeof text, "folder%d/%s", folders, leaf);
    REQUIRE_OK(catalog_open(test_path(text), held_out, NULL, &catalog, &test_error));
    const struct member *samples = catalog_find_samples(&catalog);
    const struct member *labels = catalog_find_labels(&catalog, samples);
    snprintf(text, sizeof text, "%s %s%s", samples ? samples->name : "-",
             labels ? labels->name : "-", catalog.has_held_out ? " +" : "");
    close_all();
    return text;
}

static void check_choice(const char *got, const char *wanted)
{
    CHECK(!strcmp(got, wanted), "chose \"%s\" and not \"%s\"", got, wanted);
}

static void names_choose_samples_labels_and_splits(void)
{
    const char *const *mnist =
        NAMES("train-images-idx3-ubyte.gz", "train-images-idx3-ubyte", "train-labels.idx1-ubyte",
              "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz", "README");
    check_choice(choice(mnist, "", false), "train-images-idx3-ubyte train-labels.idx1-ubyte +");
    check_choice(choice(mnist, "", true), "t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz +");
    check_choice(choice(mnist, mnist[3], false),
                 "t10k-images-idx3-ubyte.gz t10k-labels-idx1-ubyte.gz");

    const char *const *keras = NAMES("X_train.npy", "y_train.npy", "X_val.npy", "Y_Val.NPY");
    check_choice(choice(keras, "", false), "X_train y_train +");
    check_choice(choice(keras, "", true), "X_val Y_Val +");

    const char *const *plain = NAMES("x.npy", "y.npy", "labels.npy", "train_indices.npy");
    check_choice(choice(plain, "", true), "x labels");
    const char *const *pets = NAMES("cats_x.npy", "cats_y.npy", "dogs_x.npy", "label_names.npy");
    check_choice(choice(pets, "", false), "- -");
    check_choice(choice(pets, "cats_x.npy", false), "cats_x cats_y");
    check_choice(choice(pets, "dogs_x.npy", false), "dogs_x -");
    check_choice(choice(NAMES("scans.npy", "labels.npy"), "scans.npy", false), "scans labels");
}

static uint64_t cached_bytes(const struct file *file)
{
    static unsigned char pages[4096];
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE), bytes = 0;
    void *map = mmap(NULL, file->bytes, PROT_READ, MAP_SHARED, file->descriptor, 0);
    REQUIRE(map != MAP_FAILED && !mincore(map, file->bytes, pages));
    munmap(map, file->bytes);
    for (size_t i = 0; i * page_bytes < file->bytes; i++)
        bytes += (pages[i] & 1) * page_bytes;
    return bytes;
}

/* 12 MB, in batches that fit a block and in batches that do not. */
static void an_epoch_leaves_little_in_the_page_cache(void)
{
    enum { SAMPLES = 12000 };
    REQUIRE_OK(open_samples(write_counts("a.npy", SAMPLES)));
    struct column column = {array, DTYPE_I64};
    REQUIRE_OK(file_flush(&array.file, &test_error));
    const struct {
        bool is_shuffled;
        uint64_t samples, most_bytes;
    } cases[] = {{true, 20, 2 * MIB}, {true, 6000, 7 * MIB}, {false, 6000, 7 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct span batch = {{SAMPLES, 0, SAMPLES, cases[i].is_shuffled, i}, 0, cases[i].samples};
        uint64_t most_bytes = 0, sum = 0;
        for (uint64_t position = 0; position < SAMPLES; position++) {
            int64_t sample[250];
            batch.first = position - position % batch.samples;
            REQUIRE_OK(column_read(&column, &batch, (position - batch.first) * 250, 250, sample,
                                   &test_error));
            sum += (uint64_t)sample[249] / 250;
            if (position % 1000 == 999)
                most_bytes = MAX(most_bytes, cached_bytes(&array.file));
        }
        CHECK(sum == SAMPLES * (SAMPLES - 1) / 2, "case %zu read the wrong samples", i);
        CHECK(most_bytes < cases[i].most_bytes, "case %zu: %s", i, format_bytes(most_bytes).text);
    }
    close_all();
}

TEST_MAIN(TEST(npy_of_every_type_and_byte_order), TEST(npy_headers_of_other_versions_and_writers),
          TEST(fortran_order_is_transposed), TEST(bad_npy_files_say_what_is_wrong),
          TEST(idx_plain_and_gzipped), TEST(damaged_gzip_is_found_out),
          TEST(npz_stored_and_compressed), TEST(names_choose_samples_labels_and_splits),
          TEST(an_epoch_leaves_little_in_the_page_cache))
