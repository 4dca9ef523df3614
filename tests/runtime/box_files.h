/* Data sets with boxes, written into the test's folder and opened for a small detector. */
#ifndef TESTS_RUNTIME_BOX_FILES_H
#define TESTS_RUNTIME_BOX_FILES_H

#include "base/sizes.h"
#include "data/boxes/boxes.h"
#include "model/detection/detector.h"
#include "model/handle.h"
#include "tests/support/photo_files.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#define SIDE 64
#define OPTIONS(...)                                                                               \
    ((struct ebb_data_options){sizeof(struct ebb_data_options), .notify = keep_note, __VA_ARGS__})
#define TRAINING OPTIONS(.no_shuffle = true)
#define VALIDATION OPTIONS(.no_shuffle = true, .held_out = true, .validation = true)
#define TESTING OPTIONS(.no_shuffle = true, .held_out = true)

#define CHECK_BOXES(wanted)                                                                        \
    CHECK(!strcmp(list_boxes(), wanted), "got %s, wanted %s", list_boxes(), wanted)
#define CHECK_NOTE(words) CHECK(strstr(notes, words), "no note of '%s' in: %s", words, notes)

#define OBJECT(name, left, top, right, bottom)                                                     \
    "<object><name>" name "</name><bndbox><xmin>" #left "</xmin><ymin>" #top                       \
    "</ymin><xmax>" #right "</xmax><ymax>" #bottom "</ymax></bndbox></object>\n"
#define SIZE(width, height) "<size><width>" #width "</width><height>" #height "</height></size>\n"
#define VOC(contents) "<annotation>\n" contents "</annotation>\n"

static ebb_model *model;
static ebb_data *data;
static struct ebb_data_info info = {sizeof info};
static char notes[8192];

static inline void keep_note(void *context, const char *message)
{
    (void)context;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", message);
}

static inline void close_all(void)
{
    ebb_data_close(data);
    ebb_model_close(model);
    data = NULL;
    model = NULL;
}

static inline void write_text(const char *name, const char *text)
{
    FILE *file = fopen(photo_path(name), "w");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static inline PRINTF_LIKE(1) const char *text_of(const char *format, ...)
{
    static char texts[4][1024];
    static int turn;
    char *text = texts[turn++ % 4];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof *texts, format, arguments);
    va_end(arguments);
    return text;
}

/* Of 40 x 20 pixels, which follow the stem. */
static inline void write_photo(const char *name)
{
    const char *leaf = strrchr(name, '/');
    uint8_t pixels[40 * 20];
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(i * 7 + fingerprint(leaf, strcspn(leaf, "."), 0));
    write_grey(name, 40, 20, pixels);
}

/* With the model that is open. */
static inline ebb_status reopen(const char *name, struct ebb_data_options options)
{
    ebb_data_close(data);
    data = NULL;
    notes[0] = '\0';
    TRY(ebb_data_open(model, test_path(name), &options, &data, &test_error));
    ebb_data_describe(data, &info);
    return EBB_OK;
}

/* With a new detector, which gets the data's classes. */
static inline ebb_status open_boxes(const char *name, struct ebb_data_options options)
{
    close_all();
    struct detector_request request = {.image_size = "64"};
    TRY(ebb_data_count_classes(test_path(name), &options, &request.classes, &test_error));
    REQUIRE_OK(ebb_model_open("zoo:smallcnn,channels=3", &model, &test_error));
    REQUIRE_OK(model_add_detector(&model->model, &request, &test_error));
    return reopen(name, options);
}

/* Like "a: cat 1 2 3 4, dog* 5 6 7 8; b:", where a star marks a crowd. */
static inline const char *list_boxes(void)
{
    static char text[2048];
    FILE *stream = fmemopen(text, sizeof text, "w");
    for (uint64_t i = 0; i < info.samples; i++) {
        const struct box *boxes;
        size_t count;
        REQUIRE_OK(data_sample_boxes(data, i, &boxes, &count, &(struct letterbox){0}, &test_error));
        const char *leaf = strrchr(ebb_data_sample_name(data, i), '/') + 1;
        fprintf(stream, "%s%.*s:", i ? "; " : "", (int)strcspn(leaf, "."), leaf);
        for (size_t k = 0; k < count; k++)
            fprintf(stream, "%s %s%s %g %g %g %g", k ? "," : "",
                    ebb_data_class_name(data, boxes[k].label), boxes[k].is_crowd ? "*" : "",
                    boxes[k].left, boxes[k].top, boxes[k].right, boxes[k].bottom);
    }
    fclose(stream);
    return text;
}

/* In pieces that fit neither rows nor boxes. */
static inline void read_floats(uint64_t epoch, uint64_t position, int slot, size_t count,
                               float *values)
{
    struct ebb_batch batch = {sizeof batch};
    REQUIRE_OK(ebb_data_batch(data, epoch, position, 1, &batch, &test_error));
    for (size_t done = 0, piece = slot == EBB_LABELS ? 7 : 509; done < count; done += piece)
        REQUIRE_OK(batch.read(batch.context, slot, done, MIN(count - done, piece), values + done,
                              &test_error));
}

#endif
