/* The photos that the model gets most wrong. They are inside the page, as small JPEGs. */
#include "base/clock.h"
#include "data/boxes/boxes.h"
#include "data/images/write.h"
#include "runtime/fit/folder/labels.h"
#include "runtime/fit/folder/page.h"
#include "runtime/fit/report/html/markup.h"
#include "runtime/fit/setup/room.h"

#include <inttypes.h>
#include <string.h>

#define PHOTO_SIDE 192
#define BOXED_PHOTO_SIDE 352
#define JPEG_QUALITY 70
#define MOST_DRAWN_BOXES 100 /* true ones in a photo, and as many found ones */

static void print_base64(FILE *stream, const uint8_t *bytes, size_t count)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t first = 0; first < count; first += 3) {
        size_t length = MIN(count - first, 3);
        uint32_t bits = 0;
        for (size_t i = 0; i < length; i++)
            bits |= (uint32_t)bytes[first + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            fputc(i <= length ? digits[bits >> (18 - 6 * i) & 63] : '=', stream);
    }
}

static bool print_image(FILE *stream, const struct canvas *canvas)
{
    char *jpeg = NULL;
    size_t bytes = 0;
    FILE *memory = open_memstream(&jpeg, &bytes);
    if (!memory)
        return false;
    bool is_whole =
        image_write_jpeg(memory, canvas, JPEG_QUALITY, NULL) == EBB_OK && !ferror(memory);
    is_whole &= fclose(memory) == 0 && jpeg;
    if (is_whole) {
        fputs("<img alt=\"\" src=\"data:image/jpeg;base64,", stream);
        print_base64(stream, (const uint8_t *)jpeg, bytes);
        fputs("\">", stream);
    }
    free(jpeg);
    return is_whole;
}

/* A true box has no score. */
static void print_box(FILE *stream, const struct setup *setup, const char *kind, struct ebb_box box)
{
    fprintf(stream,
            "<rect class=\"%s\" x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"><title>", kind,
            box.left, box.top, box.right - box.left, box.bottom - box.top);
    html_text(stream, labels_name(setup, box.label));
    if (box.score > 0)
        fprintf(stream, ", found with a score of %.2f", box.score);
    fputs("</title></rect>\n", stream);
}

static void print_boxes(FILE *stream, const struct run_page *page, const struct worst_photo *photo)
{
    const struct box *truth;
    size_t count;
    struct letterbox fit;
    if (data_sample_boxes(page->findings->data, photo->position, &truth, &count, &fit, NULL))
        return;
    fprintf(stream, "<svg viewBox=\"0 0 %" PRIu32 " %" PRIu32 "\">\n", fit.width, fit.height);
    for (const struct box *box = truth; box < truth + MIN(count, MOST_DRAWN_BOXES); box++)
        print_box(stream, page->setup, box->is_crowd ? "true crowd" : "true",
                  (struct ebb_box){box->left, box->top, box->right, box->bottom, 0, box->label});
    for (size_t i = 0; i < MIN(photo->found->count, MOST_DRAWN_BOXES); i++)
        if (photo->found->items[i].score >= EBB_DEFAULT_MIN_SCORE)
            print_box(stream, page->setup, "found", photo->found->items[i]);
    fputs("</svg>", stream);
}

/* A photo that has gone, or that there is no time or room for, is named but not shown. */
static void print_picture(FILE *stream, const struct run_page *page,
                          const struct worst_photo *photo, const char *path)
{
    int side = photo->found ? BOXED_PHOTO_SIDE : PHOTO_SIDE;
    uint64_t room_bytes = setup_room_bytes(page->setup, image_writing_bytes((uint32_t)side));
    struct canvas canvas = {0};
    if (clock_seconds() < page->end_seconds &&
        canvas_open(&canvas, path, side, room_bytes, NULL) == EBB_OK) {
        fputs("<div>", stream);
        if (print_image(stream, &canvas) && photo->found)
            print_boxes(stream, page, photo);
        fputs("</div>", stream);
    }
    canvas_close(&canvas);
}

static void print_mistake(FILE *stream, const struct run_page *page,
                          const struct worst_photo *photo)
{
    if (photo->found) {
        fprintf(stream, "Found %" PRIu64 " of %" PRIu64 ", and %" PRIu64 " false",
                photo->tally.hits, photo->tally.labels, photo->tally.false_boxes);
    } else if (page->findings->confusion.is_of_pixels) {
        fprintf(stream, "%.1f%% of its pixels are wrong", 100 * photo->wrongness);
    } else {
        fputs("<bdi>", stream);
        html_text(stream, labels_name(page->setup, photo->truth));
        fputs("</bdi>, taken for <bdi>", stream);
        html_text(stream, labels_name(page->setup, photo->guess));
        fputs("</bdi>", stream);
    }
}

/* The photo's own folder is its class or its split, and those above it are the same for all. */
static const char *last_two_parts(const char *path)
{
    const char *name = basename(path);
    const char *slash = name > path ? memrchr(path, '/', (size_t)(name - 1 - path)) : NULL;
    return slash ? slash + 1 : path;
}

void run_page_print_worst(FILE *stream, const struct run_page *page)
{
    const struct worst_photos *worst = &page->findings->details.worst;
    if (worst->count == 0)
        return;
    bool has_boxes = worst->items[0].found != NULL;
    fprintf(stream,
            "<h2>The worst photos</h2>\n<p>Those of the %s data that the saved model gets most "
            "wrong. Look for wrong labels first.</p>\n",
            page->test->samples ? "test" : "validation");
    if (has_boxes)
        fprintf(stream,
                "<div class=\"key\"><span><i class=\"true\"></i>labelled</span><span><i "
                "class=\"found\"></i>found, with a score of %g or more</span></div>\n",
                EBB_DEFAULT_MIN_SCORE);
    fprintf(stream, "<ul class=\"photos%s\">\n", has_boxes ? " boxed" : "");
    for (const struct worst_photo *photo = worst->items; photo < worst->items + worst->count;
         photo++) {
        const char *path = ebb_data_sample_name(page->findings->data, photo->position);
        fputs("<li>", stream);
        print_picture(stream, page, photo, path);
        print_mistake(stream, page, photo);
        fputs("<small dir=\"auto\">", stream);
        html_text(stream, label_of(last_two_parts(path)));
        fputs("</small></li>\n", stream);
    }
    fputs("</ul>\n", stream);
}
