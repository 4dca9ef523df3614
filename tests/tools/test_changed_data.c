/* Data that is damaged, or changes while it is in use, is never trained on. */
#include "data/text/reader.h"
#include "tests/support/photo_files.h"
#include "tests/tools/runs.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>

#define QUICKLY " --threads 1 --search off --tile 1M"
#define OPTIONS(...) ((struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})

static ebb_model *model;
static ebb_data *data;

static void close_data(void)
{
    ebb_data_close(data);
    ebb_model_close(model);
    data = NULL;
    model = NULL;
}

static void open_data(const char *source, const char *path, struct ebb_data_options options)
{
    close_data();
    options.no_shuffle = true;
    REQUIRE_OK(ebb_model_open_for_data(source, path, &options, &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, path, &options, &data, &test_error));
}

/* Reads the first element of a sample. */
static ebb_status read_sample(uint64_t position, int64_t *bits)
{
    struct ebb_batch batch = {.size = sizeof batch};
    REQUIRE_OK(ebb_data_batch(data, 0, position, 1, &batch, &test_error));
    *bits = 0;
    return batch.read(batch.context, 0, 0, 1, bits, &test_error);
}

/* In place, and with the time of modification put back. */
static void flip_byte(const char *path, off_t offset)
{
    int file = open(path, O_RDWR);
    struct stat about;
    char byte;
    REQUIRE(file >= 0 && !fstat(file, &about) && pread(file, &byte, 1, offset) == 1);
    byte ^= 1;
    REQUIRE(pwrite(file, &byte, 1, offset) == 1);
    REQUIRE(!futimens(file, (struct timespec[]){about.st_atim, about.st_mtim}) && !close(file));
}

static const char *only_match(const char *pattern)
{
    static char path[256];
    glob_t found;
    REQUIRE(!glob(pattern, 0, NULL, &found) && found.gl_pathc == 1);
    snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static void zip_noise(const char *path, int method)
{
    zip_t *zip = zip_open(path, ZIP_CREATE | ZIP_TRUNCATE, NULL);
    REQUIRE(zip);
    for (const char *const *name = (const char *const[]){"noise/x.npy", "noise/y.npy", NULL}; *name;
         name++) {
        zip_int64_t index = zip_file_add(zip, *name, zip_source_file(zip, *name, 0, -1), 0);
        REQUIRE(index >= 0 && !zip_set_file_compression(zip, (zip_uint64_t)index, method, 0));
    }
    REQUIRE(!zip_close(zip));
}

static void an_archive_that_fails_its_checksum_is_refused(void)
{
    enter_test_folder();
    write_noise("noise", 200, 3, 1);
    ebbtrain_ok("train zoo:mlp,width=4 --data noise --steps 1 --out m.onnx" QUICKLY);
    const int methods[] = {ZIP_CM_STORE, ZIP_CM_DEFLATE};
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        zip_noise("d.npz", methods[i]);
        ebbtrain_ok("eval m.onnx --data d.npz" QUICKLY);
        flip_byte("d.npz", 4000);
        CHECK_REFUSED(ebbtrain("train m.onnx --data d.npz --out t.onnx"), 2, "x in d.npz");
        CHECK_REFUSED(ebbtrain("eval m.onnx --data d.npz"), 2, "x in d.npz");
        CHECK_REFUSED(ebbtrain("predict m.onnx --data d.npz"), 2, "x in d.npz");
    }
}

static void only_a_change_of_contents_stops_the_reading(void)
{
    enter_test_folder();
    write_noise("noise", 200, 3, 1);
    write_noise("other", 200, 3, 2);
    REQUIRE(!link("noise/x.npy", "kept.npy"));
    open_data("zoo:mlp", "noise", OPTIONS(.unlabelled = false));
    int64_t before, after;
    REQUIRE_OK(read_sample(0, &before));
    REQUIRE(!utimensat(AT_FDCWD, "noise/x.npy", NULL, 0) && !rename("other/x.npy", "noise/x.npy"));
    REQUIRE_OK(read_sample(0, &after));
    CU_ASSERT(after == before);
    flip_byte("kept.npy", 4000);
    CHECK_FAILS(read_sample(0, &after), EBB_FAILED, "noise/x.npy has changed");

    open_data("zoo:mlp", "noise", OPTIONS(.unlabelled = true));
    REQUIRE(!truncate("noise/x.npy", 1000));
    CHECK_FAILS(read_sample(0, &after), EBB_FAILED, "noise/x.npy has changed");

    write_npy("ids.npy", "<u2", "4,", (uint16_t[]){1, 2, 3, 4}, 8);
    open_data("zoo:gpt2,layers=1,width=8,heads=1", "ids.npy", OPTIONS(.sequence_length = 2));
    REQUIRE(!truncate("ids.npy", 10));
    CHECK_FAILS(read_sample(0, &after), EBB_FAILED, "ids.npy has changed");
    close_data();
}

static void check_cache(const char *source, const char *path, struct ebb_data_options options)
{
    static const char log[] = "a,y\n1,0\n2,1\n3,0\n", longer[] = "a,y\n1,0\n2,1\n3,0\n4,1\n";
    enter_test_folder();
    write_file(path, log, strlen(log));
    open_data(source, path, options);
    int64_t before, after;
    REQUIRE_OK(read_sample(0, &before));
    write_file(path, longer, strlen(longer));
    REQUIRE_OK(read_sample(0, &after));
    CU_ASSERT(after == before);

    open_data(source, path, options);
    REQUIRE_OK(read_sample(0, &before));
    char pattern[32];
    snprintf(pattern, sizeof pattern, "%s/*", options.cache_dir);
    flip_byte(only_match(pattern), 4096);
    CHECK_FAILS(read_sample(0, &after), EBB_FAILED, "has changed");
    open_data(source, path, options);
    REQUIRE_OK(read_sample(0, &after));
    CHECK(after == before, "the damaged cache of %s was kept", path);
    close_data();
}

static void a_log_may_grow_and_its_cache_may_not_change(void)
{
    check_cache("zoo:mlp", "log.csv", OPTIONS(.label_column = "y", .cache_dir = "tables"));
    check_cache(
        "zoo:gpt2,layers=1,width=8,heads=1,vocabulary=600", "log.txt",
        OPTIONS(.tokenizer = fixture_path("text"), .sequence_length = 2, .cache_dir = "texts"));
}

static void text_may_grow_while_it_is_read_and_may_not_be_overwritten(void)
{
    static char letters[100000];
    enter_test_folder();
    for (int is_overwritten = 0; is_overwritten < 2; is_overwritten++) {
        write_file("long.txt", memset(letters, 'a', sizeof letters), sizeof letters);
        struct text_reader reader;
        struct text text;
        REQUIRE_OK(text_reader_open(&reader, "long.txt", &test_error));
        REQUIRE_OK(text_reader_peek(&reader, 1, &text, &test_error));
        REQUIRE(text.length < sizeof letters && !truncate("long.txt", sizeof letters + 1));
        if (is_overwritten)
            flip_byte("long.txt", 7);
        ebb_status status = text_reader_peek(&reader, sizeof letters, &text, &test_error);
        CU_ASSERT(status == (is_overwritten ? EBB_FAILED : EBB_OK));
        text_reader_close(&reader);
    }
}

static void a_pack_may_grow_and_its_pictures_may_not_change(void)
{
    enter_test_folder();
    write_shade("album/a/1.png", 10);
    write_shade("album/b/2.png", 20);
    struct ebb_data_options options = OPTIONS(.image_size = "4", .cache_dir = "packs");
    open_data("zoo:mlp", "album", options);
    int64_t before, after;
    REQUIRE_OK(read_sample(0, &before));
    write_shade("album/b/3.png", 30);
    ebb_data *grown;
    REQUIRE_OK(ebb_data_open(model, "album", &options, &grown, &test_error));
    ebb_data_close(grown);
    REQUIRE_OK(read_sample(1, &after));
    REQUIRE_OK(read_sample(0, &after));
    CU_ASSERT(after == before);
    REQUIRE_OK(read_sample(1, &after));
    flip_byte(only_match("packs/*"), 8192);
    CHECK_FAILS(read_sample(0, &after), EBB_FAILED, "fails its checksum");
    close_data();
}

/*
 * The run that goes on with its data restored ends as one that nothing disturbed. It prints more
 * than a pipe of one 16 KiB page holds, so it cannot end before its data changes.
 */
static void a_run_stops_with_its_checkpoint_whole(void)
{
#define TRAIN "train zoo:mlp,width=4 --data noise --steps 160 --checkpoint-every 7 --json" QUICKLY
    enter_test_folder();
    write_noise("noise", 200, 3, 1);
    ebbtrain_ok(TRAIN " --run-dir calm");
    int output;
    pid_t child = launch_until(TRAIN " --run-dir disturbed", "\"step\":9,", &output);
    flip_byte("noise/x.npy", 4003);
    const struct outcome *run = launch_drain(child, output);
    CHECK(run->status == 1 && strstr(run->err, "noise/x.npy has changed"), "%s", run->err);
    CU_ASSERT(!exists("disturbed/model.onnx"));
    CHECK_REFUSED(ebbtrain(TRAIN " --run-dir disturbed"), 2, "the data set has changed");
    flip_byte("noise/x.npy", 4003);
    CU_ASSERT(number_of(ebbtrain_ok(TRAIN " --run-dir disturbed")->last, "resumed_steps") >= 7);
    CU_ASSERT(same_contents("disturbed/model.onnx", "calm/model.onnx"));
}

TEST_MAIN(TEST(an_archive_that_fails_its_checksum_is_refused),
          TEST(only_a_change_of_contents_stops_the_reading),
          TEST(a_log_may_grow_and_its_cache_may_not_change),
          TEST(text_may_grow_while_it_is_read_and_may_not_be_overwritten),
          TEST(a_pack_may_grow_and_its_pictures_may_not_change),
          TEST(a_run_stops_with_its_checkpoint_whole))
