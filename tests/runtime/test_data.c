/* Data sets against models: names, shapes, losses, label checks, order, and synthetic samples. */
#include "base/sizes.h"
#include "data/binding/data.h"
#include "tests/io/data_files.h"

#include <math.h>

#define VOCABULARY 7
#define OPTIONS(...) (&(struct ebb_data_options){sizeof(struct ebb_data_options), __VA_ARGS__})

static ebb_model *model;
static ebb_data *data;
static struct ebb_batch batch = {sizeof batch};

static void close_all(void)
{
    ebb_data_close(data);
    ebb_model_close(model);
    data = NULL;
    model = NULL;
}

static void add_input(const char *name, enum ebb_type type, struct shape sample)
{
    REQUIRE_OK(ebb_model_add_input(model, name, type, sample.rank, sample.dims, &test_error));
}

static void add_weight(const char *name, int64_t rows, int64_t columns)
{
    REQUIRE_OK(ebb_model_add_weight(model, name, 2, (int64_t[]){rows, columns}, 0, 1, &test_error));
}

static void add_node(const char *type, const char *inputs, const char *output)
{
    REQUIRE_OK(ebb_model_add_node(model, type, inputs, output, NULL, &test_error));
}

/* Takes four floats, in that shape. */
static void use_classifier(struct shape sample, int64_t classes)
{
    close_all();
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    add_input("pixel_values", EBB_FLOAT, sample);
    add_weight("w", 4, classes);
    add_node("Flatten", "pixel_values", "flat");
    add_node("MatMul", "flat,w", "scores");
    REQUIRE_OK(ebb_model_add_output(model, "scores", &test_error));
}

enum { MASK, TOKENS, POSITIONS, TYPES, PAST };

static void use_language_model(void)
{
    close_all();
    REQUIRE_OK(ebb_model_create(&model, &test_error));
    add_input("attention_mask", EBB_INTEGER, SHAPE(OPEN_DIM));
    add_input("input_ids", EBB_INTEGER, SHAPE(OPEN_DIM));
    add_input("position_ids", EBB_INTEGER, SHAPE(OPEN_DIM));
    add_input("token_type_ids", EBB_INTEGER, SHAPE(OPEN_DIM));
    add_input("past_key_values.0.key", EBB_FLOAT, SHAPE(2, OPEN_DIM, 4));
    add_weight("wte", VOCABULARY, VOCABULARY);
    add_weight("wpe", 16, VOCABULARY);
    add_node("Identity", "input_ids", "ids");
    add_node("Gather", "wte,ids", "words");
    add_node("Gather", "wpe,position_ids", "places");
    add_node("Add", "words,places", "logits");
    REQUIRE_OK(ebb_model_add_output(model, "logits", &test_error));
}

static ebb_status open_data(const char *path, const struct ebb_data_options *options)
{
    ebb_data_close(data);
    data = NULL;
    return ebb_data_open(model, path, options, &data, &test_error);
}

static struct ebb_data_info describe(void)
{
    struct ebb_data_info info = {sizeof info};
    ebb_data_describe(data, &info);
    return info;
}

static void read_slot(int slot, uint64_t first, size_t count, void *elements)
{
    REQUIRE_OK(batch.read(batch.context, slot, first, count, elements, &test_error));
}

static void check_integers(int slot, const int64_t *wanted, size_t bytes)
{
    int64_t got[16];
    read_slot(slot, 0, bytes / sizeof *got, got);
    CHECK(!memcmp(got, wanted, bytes), "slot %d", slot);
}

static bool input_is(size_t slot, struct shape wanted)
{
    struct shape sample = sample_shape(&model->model.inputs.items[slot]->shape);
    return shape_equal(&sample, &wanted);
}

static const char *write_two_samples(void)
{
    write_npy("two/x.npy", "|u1", "2, 2, 2", ELEMENTS(uint8_t, 0, 51, 102, 255, 1, 2, 3, 4));
    return test_path("two");
}

static void pixels_are_scaled_and_open_dimensions_fixed(void)
{
    use_classifier(SHAPE(1, OPEN_DIM, OPEN_DIM), 3);
    const char *path = write_two_samples();
    write_npy("two/y.npy", "<i4", "2, 1", ELEMENTS(int32_t, 2, -100));
    REQUIRE_OK(open_data(path, OPTIONS(.no_shuffle = true)));
    CHECK(input_is(0, SHAPE(1, 2, 2)), "the data fixes the model's shape");
    CHECK(describe().samples == 2 && describe().loss == EBB_LOSS_CROSS_ENTROPY, "described");
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 5, &batch, &test_error));
    CHECK(batch.samples == 2, "the last batch is short");
    float pixels[3];
    read_slot(0, 1, 3, pixels);
    CHECK(pixels[0] == 0.2f && pixels[1] == 0.4f && pixels[2] == 1, "bytes become [0, 1]");
    check_integers(EBB_LABELS, ELEMENTS(int64_t, 2, -100));

    CHECK_FAILS(batch.read(batch.context, 0, 6, 3, pixels, &test_error), EBB_INVALID, "8 elements");
    CHECK_FAILS(batch.read(batch.context, 1, 0, 1, pixels, &test_error), EBB_INVALID, "no input 1");
    CHECK_FAILS(ebb_data_batch(data, 0, 2, 1, &batch, &test_error), EBB_INVALID, "empty");
    close_all();
}

static void shapes_fit_up_to_unit_axes_and_flatness(void)
{
    const struct {
        struct shape given, wanted, result; /* a result of rank 0 is a refusal */
    } cases[] = {
        {SHAPE(28, 28), SHAPE(784), SHAPE(784)},
        {SHAPE(784), SHAPE(1, 28, 28), SHAPE(1, 28, 28)},
        {SHAPE(28, 20, 1), SHAPE(1, -1, -1), SHAPE(1, 28, 20)},
        {SHAPE(28, 20), SHAPE(-1, -1, -1), SHAPE(1, 28, 20)},
        {SHAPE(1, 9), SHAPE(-1), SHAPE(9)},
        {{0}, SHAPE(1), SHAPE(1)},
        {{0}, SHAPE(-1)},
        {SHAPE(28, 28), SHAPE(3, -1, -1)},
        {SHAPE(8, 8, 3), SHAPE(3, 8, 8)},
        {SHAPE(4, 6), SHAPE(6, 4)},
        {SHAPE(5), SHAPE(4)},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct shape shape = cases[i].wanted;
        bool fits = sample_fits(&cases[i].given, &shape);
        CHECK(cases[i].result.rank ? fits && shape_equal(&shape, &cases[i].result) : !fits,
              "case %zu gave %d and %s", i, fits, format_shape(&shape).text);
    }
}

static void mismatches_say_what_to_do(void)
{
    static const uint8_t zeros[24];
    const char *path = test_path("bad");
    use_classifier(SHAPE(3, OPEN_DIM, 2), 3);
    write_npy("bad/scans.npy", "|u1", "2, 4", zeros, 8);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "It has: scans. The model needs: pixel_values");
    write_npy("bad/x.npy", "|u1", "2, 2, 2, 3", zeros, 24);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "x.transpose(0, 3, 1, 2)");
    write_npy("bad/x.npy", "|u1", "2, 2, 2", zeros, 8);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "repeat(3, 1)");

    use_classifier(SHAPE(OPEN_DIM), 3);
    write_npy("bad/Pixel_Values.npy", "|u1", "2, 4", zeros, 8);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "has no labels");
    CHECK(input_is(0, SHAPE(OPEN_DIM)), "a failure leaves the model as it was");
    write_npy("bad/labels.npy", "|u1", "3,", zeros, 3);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "labels.npy has 3 samples");
    write_npy("bad/labels.npy", "|u1", "2, 3", zeros, 6);
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "do not add up to 1");
    CHECK_FAILS(open_data(test_path("absent"), NULL), EBB_INVALID, "absent: No such file");
    REQUIRE_OK(open_data(path, OPTIONS(.unlabelled = true)));
    close_all();
}

static void labels_choose_the_loss_and_are_checked(void)
{
    use_classifier(SHAPE(4), 2);
    const char *path = write_two_samples();
    write_npy("two/y.npy", "<f8", "2,", ELEMENTS(double, 1, 0));
    REQUIRE_OK(open_data(path, NULL));
    CHECK(describe().loss == EBB_LOSS_CROSS_ENTROPY, "whole floats are classes");
    write_npy("two/y.npy", "<f8", "2,", ELEMENTS(double, 1, 0.5));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "label 0.5 of sample 1");
    write_npy("two/y.npy", "<i8", "2,", ELEMENTS(int64_t, -1, 0));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "label -1 of sample 0");
    write_npy("two/y.npy", "<i8", "2,", ELEMENTS(int64_t, 0, 2));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID,
                "2 of sample 1 is out of range. The model has 2");
    int64_t classes = 0;
    REQUIRE_OK(ebb_data_count_classes(path, NULL, &classes, &test_error));
    CHECK(classes == 3, "the largest label, plus one");

    write_npy("two/y.npy", "<f4", "2, 2", ELEMENTS(float, 0, 1, 0.5f, 7));
    REQUIRE_OK(open_data(path, NULL));
    CHECK(describe().loss == EBB_LOSS_MSE, "floats of the output's shape are targets");
    CHECK_FAILS(open_data(path, OPTIONS(.loss = EBB_LOSS_BCE)), EBB_INVALID, "from 0 to 1");
    write_npy("two/y.npy", "<f4", "2, 2", ELEMENTS(float, 0, 1, NAN, 7));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "must be finite");

    use_classifier(SHAPE(4), 1);
    write_npy("two/y.npy", "<i8", "2,", ELEMENTS(int64_t, 0, 1));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "loss=bce");
    REQUIRE_OK(open_data(path, OPTIONS(.loss = EBB_LOSS_BCE)));
    close_all();
}

static void a_language_model_needs_only_tokens(void)
{
    use_language_model();
    const char *path =
        write_npy("text/ids.npy", "<u2", "2, 3", ELEMENTS(uint16_t, 1, 2, 3, 4, 5, 7));
    CHECK_FAILS(open_data(path, NULL), EBB_INVALID, "sample 1 holds 7");
    write_npy("text/ids.npy", "<u2", "2, 3", ELEMENTS(uint16_t, 1, 2, 3, 4, 5, 6));
    REQUIRE_OK(open_data(path, OPTIONS(.no_shuffle = true)));
    CHECK(describe().loss == EBB_LOSS_CAUSAL_LM, "the loss");
    CHECK(input_is(MASK, SHAPE(3)) && input_is(PAST, SHAPE(2, 0, 4)), "the past is empty");
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 2, &batch, &test_error));
    check_integers(TOKENS, ELEMENTS(int64_t, 1, 2, 3, 4, 5, 6));
    check_integers(EBB_LABELS, ELEMENTS(int64_t, 1, 2, 3, 4, 5, 6));
    check_integers(MASK, ELEMENTS(int64_t, 1, 1, 1, 1, 1, 1));
    check_integers(POSITIONS, ELEMENTS(int64_t, 0, 1, 2, 0, 1, 2));
    check_integers(TYPES, ELEMENTS(int64_t, 0, 0, 0, 0, 0, 0));
    read_slot(PAST, 0, 0, NULL);

    write_npy("text/input_ids.npy", "|u1", "1, 3", ELEMENTS(uint8_t, 6, 5, 0));
    write_npy("text/attention_mask.npy", "|b1", "1, 3", ELEMENTS(uint8_t, 1, 1, 0));
    REQUIRE_OK(open_data(test_path("text"), NULL));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 1, &batch, &test_error));
    check_integers(MASK, ELEMENTS(int64_t, 1, 1, 0));
    check_integers(EBB_LABELS, ELEMENTS(int64_t, 6, 5, -100));
    close_all();
}

enum { SAMPLES = 50 };

/* Gives the labels in the order met, having checked that each came with its own sample. */
static void run_epoch(uint64_t epoch, int64_t *labels)
{
    for (uint64_t position = 0; position < describe().samples; position += batch.samples) {
        REQUIRE_OK(ebb_data_batch(data, epoch, position, 8, &batch, &test_error));
        float x[8 * 4];
        size_t count = batch.samples * 4;
        for (size_t first = 0; first < count; first += 3)
            read_slot(0, first, MIN(3, count - first), x + first);
        read_slot(EBB_LABELS, 0, batch.samples, labels + position);
        for (size_t i = 0; i < count; i++)
            CHECK((int64_t)x[i] == labels[position + i / 4] * 4 + (int64_t)i % 4, "element %zu", i);
    }
}

static bool is_permutation(const int64_t *labels)
{
    uint64_t seen = 0;
    for (int i = 0; i < SAMPLES; i++)
        seen |= UINT64_C(1) << labels[i];
    return seen == (UINT64_C(1) << SAMPLES) - 1;
}

static void epochs_are_shuffles_and_parts_share_nothing(void)
{
    int64_t counts[4 * SAMPLES], first[SAMPLES] = {0}, other[SAMPLES] = {0};
    for (int i = 0; i < 4 * SAMPLES; i++)
        counts[i] = i;
    const char *path = write_npy("many/x.npy", "<i8", "50, 4", counts, sizeof counts);
    write_npy("many/y.npy", "<i8", "50,", counts, sizeof first);
    use_classifier(SHAPE(4), SAMPLES);

    REQUIRE_OK(open_data(path, OPTIONS(.no_shuffle = true)));
    run_epoch(3, first);
    CHECK(!memcmp(first, counts, sizeof first), "unshuffled is the file's order");
    REQUIRE_OK(open_data(path, OPTIONS(.seed = 1)));
    run_epoch(0, first);
    run_epoch(1, other);
    CHECK(is_permutation(first) && is_permutation(other), "an epoch has each sample once");
    CHECK(memcmp(first, other, sizeof first) != 0, "epochs differ");
    run_epoch(0, other);
    CHECK(!memcmp(first, other, sizeof first), "an epoch can be run again");
    REQUIRE_OK(open_data(path, OPTIONS(.seed = 2)));
    run_epoch(0, other);
    CHECK(memcmp(first, other, sizeof first) != 0, "seeds differ");

    REQUIRE_OK(open_data(path, OPTIONS(.seed = 1, .part_to = 0.8)));
    uint64_t trained = describe().samples;
    REQUIRE(trained > 30 && trained < 50);
    run_epoch(0, first);
    REQUIRE_OK(open_data(path, OPTIONS(.no_shuffle = true, .part_from = 0.8, .part_to = 1)));
    REQUIRE(describe().samples == 50 - trained);
    run_epoch(0, first + trained);
    CHECK(is_permutation(first), "two parts make the whole");
    CHECK(memcmp(first + trained, counts + trained, (50 - trained) * sizeof *first) != 0,
          "a part is not the file's end");
    CHECK_FAILS(open_data(path, OPTIONS(.part_to = 0.001)), EBB_INVALID, "holds none");
    CHECK_FAILS(open_data(path, OPTIONS(.part_to = 2)), EBB_INVALID, "between 0 and 1");
    close_all();
}

static void synthetic_samples_are_seeded_and_valid(void)
{
    enum { COUNT = 4000 };
    static float whole[COUNT], pieces[COUNT];
    static int64_t labels[COUNT / 4];
    use_classifier(SHAPE(4), 3);
    REQUIRE_OK(open_data("synthetic", OPTIONS(.no_shuffle = true)));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, COUNT / 4, &batch, &test_error));
    read_slot(0, 0, COUNT, whole);
    read_slot(0, 0, 1027, pieces);
    read_slot(0, 1027, COUNT - 1027, pieces + 1027);
    CHECK(relative_difference(pieces, whole, COUNT) == 0, "the pieces make no difference");
    double sum = 0, squares = 0;
    for (int i = 0; i < COUNT; i++)
        sum += whole[i], squares += whole[i] * whole[i];
    CHECK(fabs(sum / COUNT) < 0.1 && fabs(squares / COUNT - 1) < 0.1, "mean 0 and deviation 1");
    read_slot(EBB_LABELS, 0, COUNT_OF(labels), labels);
    uint64_t seen = 0;
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        seen |= UINT64_C(1) << labels[i];
    CHECK(seen == 7, "the labels are the three classes");

    REQUIRE_OK(open_data("synthetic", OPTIONS(.no_shuffle = true, .seed = 1)));
    REQUIRE_OK(ebb_data_batch(data, 0, 0, COUNT / 4, &batch, &test_error));
    read_slot(0, 0, COUNT, pieces);
    CHECK(relative_difference(pieces, whole, COUNT) > 0.5, "the seed does");
    close_all();
}

static void synthetic_tokens_fit_the_tables(void)
{
    use_language_model();
    REQUIRE_OK(open_data("synthetic", NULL));
    CHECK(describe().loss == EBB_LOSS_CAUSAL_LM, "the loss");
    REQUIRE(input_is(TOKENS, SHAPE(16)));
    int64_t tokens[8 * 16];
    REQUIRE_OK(ebb_data_batch(data, 0, 0, 8, &batch, &test_error));
    read_slot(TOKENS, 0, COUNT_OF(tokens), tokens);
    uint64_t seen = 0;
    for (size_t i = 0; i < COUNT_OF(tokens); i++)
        seen |= UINT64_C(1) << tokens[i];
    CHECK(seen == (1 << VOCABULARY) - 1, "the tokens are the vocabulary");
    check_integers(EBB_LABELS, tokens, 16 * sizeof *tokens);
    close_all();
}

static void held_out_splits_count_if_they_have_labels(void)
{
    const char *path = test_path("splits");
    write_npy("splits/x_train.npy", "<f4", "1, 4", ELEMENTS(float, 1, 2, 3, 4));
    write_npy("splits/y_train.npy", "|u1", "1,", ELEMENTS(uint8_t, 0));
    write_npy("splits/x_test.npy", "|u1", "2, 4", ELEMENTS(uint8_t, 1, 2, 3, 4, 5, 6, 7, 8));
    use_classifier(SHAPE(4), 3);
    REQUIRE_OK(open_data(path, NULL));
    CU_ASSERT(!describe().has_held_out && describe().has_unlabelled_split);
    CHECK_FAILS(open_data(path, OPTIONS(.held_out = true)), EBB_INVALID, "named 'y_test'");

    write_npy("splits/x_val.npy", "<f4", "1, 4", ELEMENTS(float, 1, 2, 3, 4));
    write_npy("splits/y_val.npy", "|u1", "1,", ELEMENTS(uint8_t, 1));
    REQUIRE_OK(open_data(path, OPTIONS(.held_out = true)));
    CU_ASSERT(describe().samples == 1 && describe().has_held_out && !describe().has_validation);
    REQUIRE_OK(open_data(path, OPTIONS(.held_out = true, .unlabelled = true)));
    CU_ASSERT(describe().samples == 2);

    write_npy("splits/y_test.npy", "<f4", "2,", ELEMENTS(float, 1, 0.5f));
    REQUIRE_OK(open_data(path, OPTIONS(.held_out = true, .validation = true)));
    CU_ASSERT(describe().samples == 1 && describe().has_validation);
    CHECK_FAILS(ebb_data_count_classes(path, OPTIONS(.held_out = true), &(int64_t){0}, &test_error),
                EBB_INVALID, "regression");
    close_all();
}

TEST_MAIN(TEST(held_out_splits_count_if_they_have_labels),
          TEST(pixels_are_scaled_and_open_dimensions_fixed),
          TEST(shapes_fit_up_to_unit_axes_and_flatness), TEST(mismatches_say_what_to_do),
          TEST(labels_choose_the_loss_and_are_checked), TEST(a_language_model_needs_only_tokens),
          TEST(epochs_are_shuffles_and_parts_share_nothing),
          TEST(synthetic_samples_are_seeded_and_valid), TEST(synthetic_tokens_fit_the_tables))
