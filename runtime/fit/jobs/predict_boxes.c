/*
 * `ebbtrain predict` for a detector: each photo's boxes, and with --out a copy that shows them.
 * Decoding a photo needs the room that the trainer has, so the boxes wait until that is gone.
 */
#include "data/images/write.h"
#include "runtime/fit/jobs/gallery.h"
#include "runtime/fit/jobs/predict.h"
#include "runtime/fit/setup/classes.h"
#include "runtime/fit/setup/room.h"
#include "runtime/train/detect.h"

#include <inttypes.h>
#include <math.h>

/* A copy is for looking at. At a camera's full size it would only wear the card. */
#define LONGEST_SIDE 1920
#define SHORTEST_LONG_SIDE 120
#define JPEG_QUALITY 90

#define MOST_WAITING_BOXES 16000

struct waiting_box {
    uint64_t position;
    struct ebb_box box;
};

struct finder {
    struct setup *setup;
    struct ebb_suppression suppression;
    struct ebb_boxes *found; /* of a batch */
    uint64_t boxes;          /* in all */
    struct gallery gallery;
    uint64_t drawn; /* photos */
    VECTOR(struct waiting_box) waiting;
    bool has_noted_shrinking;
};

/* ---- Telling ---- */

static json_t *box_json(const struct setup *setup, const struct ebb_box *box)
{
    struct short_text number;
    const struct json_member members[] = {
        {"class", json_text(class_name(setup, box->label, &number))},
        {"label", json_count(box->label)},
        {"score", json_number(box->score)},
        {"left", json_number(box->left)},
        {"top", json_number(box->top)},
        {"right", json_number(box->right)},
        {"bottom", json_number(box->bottom)},
    };
    return json_with(json_object(), members, COUNT_OF(members));
}

static ebb_status tell_photo(const struct finder *finder, uint64_t position,
                             const struct ebb_boxes *found, ebb_error *error)
{
    const struct setup *setup = finder->setup;
    const char *file = ebb_data_sample_name(setup->data, position);
    json_t *boxes = json_array();
    for (size_t i = 0; i < found->count && setup->listener->wants_json; i++)
        boxes = json_appended(boxes, box_json(setup, &found->items[i]));
    const struct json_member members[] = {
        {"event", json_string("prediction")},
        {"sample", json_count(position)},
        {"file", json_text(file)},
        {"boxes", boxes},
    };
    json_t *line = json_with(json_object(), members, COUNT_OF(members));
    if (found->count == 0)
        return tell_result(setup->listener, line, error, "%s: nothing found", file);
    TRY(tell_result(setup->listener, line, error, "%s: %zu object%s", file, found->count,
                    plural(found->count)));
    for (size_t i = 0; i < found->count && !setup->arguments->json; i++) {
        const struct ebb_box *box = &found->items[i];
        struct short_text number;
        tell_line(setup->listener, EBB_EVENT_SUMMARY, "  %s (%.1f%%) from %.0f,%.0f to %.0f,%.0f",
                  class_name(setup, box->label, &number), 100 * box->score, box->left, box->top,
                  box->right, box->bottom);
    }
    return EBB_OK;
}

/* ---- Drawing ---- */

static struct rectangle place(const struct canvas *canvas, const struct ebb_box *box)
{
    double across = canvas->width / (double)canvas->photo_width;
    double down = canvas->height / (double)canvas->photo_height;
    return (struct rectangle){(int)lround(box->left * across), (int)lround(box->top * down),
                              (int)lround(box->right * across), (int)lround(box->bottom * down)};
}

/* A name that the font cannot write gives way to the class's number. */
static void draw_caption(const struct setup *setup, struct canvas *canvas,
                         const struct ebb_box *box)
{
    const char *name = ebb_data_class_name(setup->data, box->label);
    char text[64];
    if (name && canvas_can_write(name))
        snprintf(text, sizeof text, "%.32s %.0f%%", name, 100 * box->score);
    else
        snprintf(text, sizeof text, "#%" PRIu32 " %.0f%%", box->label, 100 * box->score);
    canvas_draw_caption(canvas, place(canvas, box), colour_of_class(box->label), text);
}

static ebb_status open_canvas(struct finder *finder, const char *path, struct canvas *canvas,
                              ebb_error *error)
{
    for (int side = LONGEST_SIDE; side >= SHORTEST_LONG_SIDE; side = side * 3 / 4) {
        uint64_t room_bytes = setup_room_bytes(finder->setup, image_writing_bytes(LONGEST_SIDE));
        ebb_status status = canvas_open(canvas, path, side, room_bytes, error);
        if (status == EBB_OK && side < LONGEST_SIDE && !finder->has_noted_shrinking) {
            tell_note(finder->setup->listener,
                      "the copy of %s is %d x %d, since the budget has no room for a larger one. "
                      "Others may be smaller too",
                      path, canvas->width, canvas->height);
            finder->has_noted_shrinking = true;
        }
        if (status != EBB_NO_PLAN)
            return status;
        canvas_close(canvas);
    }
    return fail(error, EBB_NO_PLAN, "the budget has no room to draw on %s: raise --budget", path);
}

/* The best box is drawn last, and so on top. */
static ebb_status draw_photo(struct finder *finder, uint64_t position, size_t first, size_t end,
                             ebb_error *error)
{
    const struct waiting_box *waiting = finder->waiting.items;
    struct canvas canvas = {0};
    struct output file = {0};
    ebb_status status =
        open_canvas(finder, ebb_data_sample_name(finder->setup->data, position), &canvas, error);
    for (size_t i = end; status == EBB_OK && i-- > first;)
        canvas_draw_frame(&canvas, place(&canvas, &waiting[i].box),
                          colour_of_class(waiting[i].box.label));
    for (size_t i = end; status == EBB_OK && i-- > first;)
        draw_caption(finder->setup, &canvas, &waiting[i].box);
    if (status == EBB_OK)
        status = gallery_begin(&finder->gallery, position, &file, error);
    if (status == EBB_OK)
        status = image_write_jpeg(file.stream, &canvas, JPEG_QUALITY, error);
    if (status == EBB_OK)
        status = output_commit_lazily(&file, error);
    output_close(&file);
    canvas_close(&canvas);
    return status;
}

static ebb_status draw_up_to(struct finder *finder, uint64_t end_position, ebb_error *error)
{
    struct setup *setup = finder->setup;
    setup_destroy_trainer(setup);
    for (size_t first = 0, end = 0; finder->drawn < end_position; finder->drawn++, first = end) {
        if (setup->listener->stop->is_requested)
            return fail(error, EBB_CANCELLED, "interrupted after drawing on %" PRIu64 " photo%s",
                        finder->drawn, plural(finder->drawn));
        while (end < finder->waiting.count && finder->waiting.items[end].position == finder->drawn)
            end++;
        TRY(draw_photo(finder, finder->drawn, first, end, error));
    }
    vector_free(&finder->waiting);
    return EBB_OK;
}

/* ---- Finding ---- */

static ebb_status find_in_batch(struct finder *finder, uint64_t position, size_t samples,
                                ebb_error *error)
{
    const struct setup *setup = finder->setup;
    struct ebb_batch batch = {.size = sizeof batch};
    TRY(ebb_data_batch(setup->data, 0, position, samples, &batch, error));
    TRY(ebb_detect(setup->trainer, &batch, &finder->suppression, finder->found, error));
    for (size_t i = 0; i < batch.samples; i++) {
        struct ebb_boxes *found = &finder->found[i];
        TRY(ebb_data_place_boxes(setup->data, position + i, found, error));
        TRY(tell_photo(finder, position + i, found, error));
        finder->boxes += found->count;
        for (size_t j = 0; setup->arguments->out && j < found->count; j++)
            if (!vector_push(&finder->waiting, (struct waiting_box){position + i, found->items[j]}))
                return fail_memory(error);
    }
    return EBB_OK;
}

static ebb_status find_all(struct finder *finder, ebb_error *error)
{
    struct setup *setup = finder->setup;
    TRY(suppression_of(&finder->suppression, &(struct suppression){0}, error));
    if (setup->arguments->out)
        TRY(gallery_open(&finder->gallery, setup, ".jpg", error));
    TRY(setup_create_trainer(setup, error));
    finder->found = calloc(setup->forecast.batch, sizeof *finder->found);
    if (!finder->found)
        return fail_memory(error);
    uint64_t samples = setup_inference_samples(setup);
    for (uint64_t position = 0; position < samples; position += setup->forecast.batch) {
        if (finder->waiting.count > MOST_WAITING_BOXES) {
            TRY(draw_up_to(finder, position, error));
            TRY(setup_replace_trainer(setup, error));
        }
        TRY(find_in_batch(finder, position, setup->forecast.batch, error));
    }
    if (finder->boxes == 0)
        tell_note(setup->listener,
                  "the detector finds nothing with a score of %g or more. A lower --min-score "
                  "shows what it is less sure of",
                  finder->suppression.min_score);
    return setup->arguments->out ? draw_up_to(finder, samples, error) : EBB_OK;
}

ebb_status predict_boxes(struct setup *setup, ebb_error *error)
{
    const struct arguments *arguments = setup->arguments;
    struct finder finder = {
        setup,
        {sizeof finder.suppression,
         arguments->min_score < 0 ? EBB_DEFAULT_MIN_SCORE : arguments->min_score,
         arguments->max_overlap < 0 ? EBB_DEFAULT_MAX_OVERLAP : arguments->max_overlap}};
    ebb_status status = find_all(&finder, error);
    vector_free(&finder.waiting);
    gallery_close(&finder.gallery);
    free(finder.found);
    return status;
}
