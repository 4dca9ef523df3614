/* No kind of data lets a sample that was trained on into the part that is held back. */
#include "base/random.h"
#include "base/sizes.h"
#include "tests/support/photo_files.h"
#include "tests/tools/files.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define IDS 4096
#define OPTIONS(...) ((struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})
#define LANGUAGE_MODEL "zoo:gpt2,layers=1,width=8,heads=1,vocabulary=600"

/* The samples of these tests hold whole numbers that name them, or name their rows. */
struct ids {
    uint64_t samples;
    bool has[IDS];
};

static struct ids ever_trained;

/* If set, each model is saved there once it has its data, as after training on it. */
static const char *saved_path;

static void note_id(struct ids *ids, long id)
{
    if (id < 0 || id >= IDS)
        test_stop(__FILE__, __LINE__, "a sample that was never written");
    ids->has[id] = true;
}

static struct ids read_ids(const char *source, const char *path, struct ebb_data_options options)
{
    ebb_model *model;
    ebb_data *data;
    REQUIRE_OK(ebb_model_open_for_data(source, path, &options, &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, path, &options, &data, &test_error));
    struct ebb_data_info info = {.size = sizeof info};
    struct ebb_tensor_info input = {.size = sizeof input};
    struct ebb_batch batch = {.size = sizeof batch};
    ebb_data_describe(data, &info);
    ebb_model_input(model, 0, &input);
    REQUIRE_OK(ebb_data_batch(data, 0, 0, info.samples, &batch, &test_error));
    size_t count = info.samples;
    for (int axis = 1; axis < input.rank; axis++)
        count *= (size_t)input.dims[axis];
    void *elements = calloc(count, sizeof(int64_t));
    REQUIRE(elements);
    REQUIRE_OK(batch.read(batch.context, 0, 0, count, elements, &test_error));
    struct ids ids = {info.samples};
    size_t step = options.sequence_length ? options.sequence_length : 1;
    for (size_t i = 0; i < count; i += step) /* a sequence goes by its first token */
        note_id(&ids, options.sequence_length
                          ? ((int64_t *)elements)[i]
                          : lroundf(((float *)elements)[i] * (options.image_size ? 255.0f : 1.0f)));
    free(elements);
    ebb_data_close(data);
    if (saved_path && !options.part_from)
        save_model(model, saved_path);
    ebb_model_close(model);
    return ids;
}

struct sizes {
    uint64_t trained, held;
};

/* Holds back a quarter, which must share nothing with any training part since `ever_trained` was
 * cleared. */
static struct sizes check_split(const char *source, const char *path,
                                struct ebb_data_options options)
{
    options.part_to = 0.75;
    struct ids trained = read_ids(source, path, options);
    options.part_from = 0.75;
    options.part_to = 1;
    struct ids held = read_ids(source, path, options);
    size_t leaked = 0;
    for (size_t id = 0; id < IDS; id++) {
        ever_trained.has[id] |= trained.has[id];
        leaked += ever_trained.has[id] && held.has[id];
    }
    CHECK(!leaked, "%zu of what is held back in %s has been trained on", leaked, path);
    return (struct sizes){trained.samples, held.samples};
}

static void check_share(struct sizes sizes, uint64_t total)
{
    CHECK(sizes.trained + sizes.held == total && sizes.held > total / 8 && sizes.held < total / 2,
          "%d and %d of %d", (int)sizes.trained, (int)sizes.held, (int)total);
}

static void start(void)
{
    enter_test_folder();
    ever_trained = (struct ids){0};
    saved_path = NULL;
}

static FILE *create(const char *name)
{
    FILE *file = fopen(photo_path(name), "w");
    REQUIRE(file);
    return file;
}

/* `shape` is that of a sample. The labels follow the position, and so change with the order. */
static void write_arrays(const float *values, size_t samples, size_t elements, const char *shape)
{
    static int64_t labels[IDS];
    for (size_t i = 0; i < samples; i++)
        labels[i] = (int64_t)i % 2;
    char text[32];
    snprintf(text, sizeof text, "%zu, %s", samples, shape);
    write_npy("x.npy", "<f4", text, values, samples * elements * sizeof *values);
    snprintf(text, sizeof text, "%zu,", samples);
    write_npy("y.npy", "<i8", text, labels, samples * sizeof *labels);
}

static void arrays_that_grow_in_any_order_keep_their_sides(void)
{
    start();
    float values[800];
    for (size_t count = 100; count <= 400; count += 75) {
        for (size_t i = 0; i < 2 * count; i++) /* each sample twice */
            values[i] = (float)random_shuffle(count, i % count, count);
        write_arrays(values, 2 * count, 1, "1");
        check_share(check_split("zoo:mlp", "x.npy", OPTIONS(0)), 2 * count);
    }
}

static void a_small_set_holds_a_sample_back_and_leaks_none(void)
{
    for (int set = 0; set < 8; set++) {
        start();
        float values[12];
        for (size_t i = 0; i < COUNT_OF(values); i++)
            values[i] = (float)(100 * set + (int)i);
        for (size_t count = 5; count <= COUNT_OF(values); count++) {
            write_arrays(values, count, 1, "1");
            CU_ASSERT(check_split("zoo:mlp", "x.npy", OPTIONS(0)).held > 0);
        }
    }
}

static void a_large_array_is_split_through_the_cache(void)
{
    enum { ELEMENTS = 65536 };
    float *values = calloc((size_t)80 * ELEMENTS, sizeof *values);
    REQUIRE(values);
    start();
    for (size_t count = 66; count <= 80; count += 14) {
        for (size_t i = 0; i < count * ELEMENTS; i++) {
            size_t sample = i / ELEMENTS;
            values[i] = (float)(count - 1 - sample);
        }
        write_arrays(values, count, ELEMENTS, "65536");
        check_share(check_split("zoo:mlp,width=1", "x.npy", OPTIONS(0)), count);
    }
    free(values);
}

static void windows_in_an_array_do_not_straddle(void)
{
    static float values[300 * 16];
    for (int is_channels_first = 0; is_channels_first < 2; is_channels_first++) {
        start();
        for (size_t each = 100; each <= 150; each += 50) { /* windows, of two recordings */
            for (size_t i = 0; i < 2 * each * 16; i++) {
                size_t window = i / 16, row = is_channels_first ? i % 8 : i % 16 / 2;
                size_t channel = is_channels_first ? i % 16 / 8 : i % 2;
                size_t id = 2000 * (window / each) + 1000 * channel + 2 * (window % each) + row;
                values[i] = (float)id;
            }
            write_arrays(values, 2 * each, 16, is_channels_first ? "2, 8" : "8, 2");
            struct sizes sizes = check_split("zoo:mlp", "x.npy", OPTIONS(0));
            CHECK(sizes.held > 2 * each / 5 && sizes.trained > 7 * each / 5, "%d and %d",
                  (int)sizes.trained, (int)sizes.held);
        }
    }
}

static void photos_keep_their_sides_under_any_name_and_class(void)
{
    start();
    struct ebb_data_options options = OPTIONS(.image_size = "4", .normalize = "none");
    for (int round = 0; round < 2; round++) {
        for (int shade = 0; shade < 60 + 20 * round; shade++) {
            char name[64];
            snprintf(name, sizeof name, "album%d/%c/%d.png", round, "ab"[(shade + round) % 2],
                     shade + 1000 * round);
            write_shade(name, shade);
            snprintf(name, sizeof name, "album%d/a/copy of %d.png", round, shade);
            write_shade(name, shade);
        }
        check_share(check_split("zoo:mlp", round ? "album1" : "album0", options),
                    round ? 160 : 120);
    }
}

static void a_table_keeps_its_sides_when_rows_are_inserted(void)
{
    start();
    for (int count = 100; count <= 300; count += 100) {
        FILE *file = create("table.csv");
        fputs("a,y\n", file);
        for (int row = 2 * count; row-- > 0;) /* the newest first, and each twice */
            fprintf(file, "%d,%d\n", row % count, row % 2);
        fclose(file);
        check_share(check_split("zoo:mlp", "table.csv",
                                OPTIONS(.label_column = "y", .no_standardize = true)),
                    2 * (uint64_t)count);
    }
}

static void statistics_come_from_the_trained_rows(void)
{
    start();
    FILE *file = create("scaled.csv");
    fputs("a,y\n", file);
    for (int row = 0; row < 40; row++)
        fprintf(file, "%d,%d\n", row * row, row % 2);
    fclose(file);
    struct ebb_data_options options = OPTIONS(.label_column = "y", .part_to = 0.75);
    ebb_model *model;
    ebb_data *data;
    REQUIRE_OK(ebb_model_open_for_data("zoo:mlp", "scaled.csv", &options, &model, &test_error));
    REQUIRE_OK(ebb_data_open(model, "scaled.csv", &options, &data, &test_error));
    struct ebb_batch batch = {.size = sizeof batch};
    float values[40], sum = 0;
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 40, &batch, &test_error));
    REQUIRE_OK(batch.read(batch.context, 0, 0, batch.samples, values, &test_error));
    for (size_t i = 0; i < batch.samples; i++)
        sum += values[i];
    CHECK(batch.samples < 40 && fabsf(sum) < 1e-4f, "%zu rows add up to %g", batch.samples, sum);
    ebb_data_close(data);
    ebb_model_close(model);
}

static void write_log(const char *name, int first, int rows)
{
    FILE *file = create(name);
    fputs("a,y\n", file);
    for (int row = 0; row < rows; row++)
        fprintf(file, "%d,%d\n", first + row, row % 2);
    fclose(file);
}

static void logs_keep_their_sides_as_any_grows_or_arrives(void)
{
    start();
    struct ebb_data_options options =
        OPTIONS(.label_column = "y", .no_standardize = true, .window = 4);
    for (int rows = 5; rows < 60; rows += 3) { /* they begin too short to be cut */
        for (int log = 0; log < 8 + rows / 10; log++) {
            char name[32];
            snprintf(name, sizeof name, "logs/%d.csv", 100 - log);
            write_log(name, 100 * log, rows);
        }
        write_log("logs/copy.csv", 100, rows);
        struct sizes sizes = check_split("zoo:mlp", "logs", options);
        CU_ASSERT(rows < 30 || sizes.trained > 2 * sizes.held);
    }
}

/* Each document is one letter and the end of text, so a sequence names it. */
static void records_and_copied_notes_keep_their_sides(void)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    struct ebb_data_options options =
        OPTIONS(.tokenizer = fixture_path("text"), .sequence_length = 2);
    start();
    for (int count = 32; count <= 52; count += 10) {
        FILE *file = create("records.jsonl");
        for (int line = 2 * count; line-- > 0;)
            fprintf(file, "{\"id\": %d, \"text\": \"%c\"}\n", line, letters[line % count]);
        fclose(file);
        check_share(check_split(LANGUAGE_MODEL, "records.jsonl", options), 2 * (uint64_t)count);
    }
    for (const char *first = letters; first < letters + 40; first += 8) { /* few records */
        start();
        FILE *file = create("few.jsonl");
        for (int line = 0; line < 4; line++)
            fprintf(file, "{\"text\": \"%c\"}\n", first[line]);
        fclose(file);
        CU_ASSERT(check_split(LANGUAGE_MODEL, "few.jsonl", options).held > 0);
    }
    start();
    for (int copies = 1; copies <= 2; copies++) {
        for (const char *letter = letters; *letter; letter++) {
            char name[32];
            snprintf(name, sizeof name, "notes/%d-%d.txt", *letter, copies);
            write_bytes(name, letter, 1);
        }
        struct sizes sizes = check_split(LANGUAGE_MODEL, "notes", options);
        CU_ASSERT(sizes.trained + sizes.held == 52 * (uint64_t)copies);
    }
}

static const char *note_path(const char *folder, int naming, int note)
{
    static char path[64];
    snprintf(path, sizeof path, "%s/%d-%d.txt", folder, naming, note);
    return path;
}

/* Each round renames or edits every note, and adds two. A note's sequences start with its letter.
 */
static void notes_that_are_renamed_and_edited_in_turn_stay_in_training(void)
{
    struct ebb_data_options options =
        OPTIONS(.tokenizer = fixture_path("text"), .sequence_length = 2);
    start();
    saved_path = "tuned.onnx";
    int added = 0;
    for (int round = 0; round < 4; round++) {
        char folder[16];
        snprintf(folder, sizeof folder, "diary%d", round);
        for (int note = 0; note < 20 + added; note++) {
            char letter = (char)('A' + note), text[] = {letter, '\n', letter};
            write_bytes(note_path(folder, (round + 1) / 2, note), text, round < 2 ? 1 : 3);
        }
        struct sizes sizes = check_split(round ? saved_path : LANGUAGE_MODEL, folder, options);
        CU_ASSERT(sizes.trained > sizes.held && sizes.held > 0);
        added += 2;
    }
}

static void a_few_notes_hold_one_back(void)
{
    for (int naming = 0; naming < 8; naming++) {
        start();
        char folder[16];
        snprintf(folder, sizeof folder, "few%d", naming);
        for (int note = 0; note < 4; note++)
            write_bytes(note_path(folder, naming, note), &"abcd"[note], 1);
        struct sizes sizes =
            check_split(LANGUAGE_MODEL, folder,
                        OPTIONS(.tokenizer = fixture_path("text"), .sequence_length = 2));
        CU_ASSERT(sizes.held > 0 && sizes.trained + sizes.held == 4);
    }
}

TEST_MAIN(TEST(arrays_that_grow_in_any_order_keep_their_sides),
          TEST(a_small_set_holds_a_sample_back_and_leaks_none),
          TEST(a_large_array_is_split_through_the_cache), TEST(windows_in_an_array_do_not_straddle),
          TEST(photos_keep_their_sides_under_any_name_and_class),
          TEST(a_table_keeps_its_sides_when_rows_are_inserted),
          TEST(statistics_come_from_the_trained_rows),
          TEST(logs_keep_their_sides_as_any_grows_or_arrives),
          TEST(records_and_copied_notes_keep_their_sides),
          TEST(notes_that_are_renamed_and_edited_in_turn_stay_in_training),
          TEST(a_few_notes_hold_one_back))
