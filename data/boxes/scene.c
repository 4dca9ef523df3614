#include "data/boxes/scene.h"

#include "base/random.h"
#include "base/sizes.h"

#include <math.h>

/* Mild, since runs on a board are short. Each is the most by which a sample may differ. */
#define ZOOM_SPREAD 0.25f
#define SHIFT_SPREAD 0.1f  /* of the input's side */
#define CENTRE_SPREAD 0.3f /* likewise, for the point where a mosaic's photos meet */
#define HUE_SPREAD 0.015f  /* of a full turn */
#define SATURATION_SPREAD 0.4f
#define BRIGHTNESS_SPREAD 0.25f

/* A box that an edge cuts still trains if so much of it shows. */
#define LEAST_SHOWN_SHARE 0.2f
#define LEAST_SHOWN_PIXELS 2

enum draw {
    DRAW_ZOOM,
    DRAW_X,
    DRAW_Y,
    DRAW_MOSAIC,
    DRAW_PARTNERS,
    DRAW_CORNER,
    DRAW_HUE,
    DRAW_SATURATION,
    DRAW_BRIGHTNESS,
    DRAW_FLIP, /* and one more for each further pane */
};

static float spread(uint64_t key, enum draw draw, float most)
{
    return most * (2 * random_uniform(key, draw) - 1);
}

/* Turns and scales colours around the axis of the greys. */
static void draw_colours(uint64_t key, int channels, float colours[3][3])
{
    float brightness = 1 + spread(key, DRAW_BRIGHTNESS, BRIGHTNESS_SPREAD);
    float saturation = 1 + spread(key, DRAW_SATURATION, SATURATION_SPREAD);
    float turn = 2 * (float)M_PI * spread(key, DRAW_HUE, HUE_SPREAD) / sqrtf(3); /* a small angle */
    for (int shown = 0; shown < 3; shown++) {
        colours[shown][shown] = brightness * (1 + 2 * saturation) / 3;
        colours[shown][(shown + 1) % 3] = brightness * ((1 - saturation) / 3 - saturation * turn);
        colours[shown][(shown + 2) % 3] = brightness * ((1 - saturation) / 3 + saturation * turn);
    }
    if (channels == 1)
        colours[0][0] = brightness;
}

/* `anchor` is the share of the shown photo that lies before `point`: 0, a half or 1. */
static struct pane_axis lay_axis(int first, int length, float zoom, float point, float anchor,
                                 int side)
{
    float shown = fabsf(zoom) * (float)length, start = point - anchor * shown;
    float shift = start - zoom * (float)(zoom < 0 ? first + length : first);
    int from = anchor == 0 ? (int)point : (int)lroundf(start);
    int to = anchor == 1 ? (int)point : (int)lroundf(start + shown);
    return (struct pane_axis){zoom, shift, MAX(from, 0), MIN(to, side), first, first + length};
}

static struct picture_area content_of(const struct box_set *set, size_t photo)
{
    return picture_content(&set->input, set->photos[photo].width, set->photos[photo].height);
}

static struct scene plain_scene(const struct box_set *set, size_t sample)
{
    struct picture_area area = content_of(set, sample);
    int right = area.left + area.width, bottom = area.top + area.height;
    return (struct scene){1,
                          {{sample,
                            {1, 0, area.left, right, area.left, right},
                            {1, 0, area.top, bottom, area.top, bottom}}}};
}

/* Three other photos, all different, and the sample's own in any of the corners. */
static void draw_partners(const struct box_set *set, uint64_t key, size_t sample,
                          struct scene *scene)
{
    int own = (int)(random_bits(key, DRAW_CORNER) % MOST_PANES);
    for (int i = 0; i < MOST_PANES; i++) {
        uint64_t other = random_shuffle(random_bits(key, DRAW_PARTNERS), (uint64_t)MAX(i - 1, 0),
                                        set->photo_count - 1);
        scene->panes[(own + i) % MOST_PANES].photo = i ? other + (other >= sample) : sample;
    }
}

struct scene scene_of(const struct box_set *set, uint64_t draw, size_t sample)
{
    if (!set->is_augmented)
        return plain_scene(set, sample);
    uint64_t key = random_bits(draw, sample);
    bool is_mosaic = random_uniform(key, DRAW_MOSAIC) < set->mosaic;
    struct scene scene = {is_mosaic ? MOST_PANES : 1, {{sample}}};
    if (is_mosaic)
        draw_partners(set, key, sample, &scene);
    draw_colours(key, set->input.channels, scene.colours);
    int width = set->input.width, height = set->input.height;
    float zoom = 1 + spread(key, DRAW_ZOOM, ZOOM_SPREAD);
    float wander = is_mosaic ? CENTRE_SPREAD : SHIFT_SPREAD;
    float x = roundf((float)width * (0.5f + spread(key, DRAW_X, wander)));
    float y = roundf((float)height * (0.5f + spread(key, DRAW_Y, wander)));
    for (int i = 0; i < scene.pane_count; i++) {
        struct pane *pane = &scene.panes[i];
        struct picture_area area = content_of(set, pane->photo);
        bool is_flipped = set->may_flip && random_uniform(key, (uint64_t)DRAW_FLIP + i) < 0.5f;
        pane->x = lay_axis(area.left, area.width, is_flipped ? -zoom : zoom, x,
                           is_mosaic ? (float)(i % 2 == 0) : 0.5f, width);
        pane->y =
            lay_axis(area.top, area.height, zoom, y, is_mosaic ? (float)(i < 2) : 0.5f, height);
    }
    return scene;
}

/* ---- Labels ---- */

/* From two positions in the stored picture to `shown`. Returns their distance before cutting. */
static float show(const struct pane_axis *axis, float from, float to, float *low, float *high)
{
    float a = from * axis->zoom + axis->shift, b = to * axis->zoom + axis->shift;
    *low = fmaxf(fminf(a, b), (float)axis->from);
    *high = fminf(fmaxf(a, b), (float)axis->to);
    return fabsf(a - b);
}

static bool make_row(const struct pane *pane, const struct letterbox *place, const struct box *box,
                     float row[BOX_FIELDS])
{
    row[0] = (float)box->label;
    float width = show(&pane->x, box->left * place->scale_x + place->left,
                       box->right * place->scale_x + place->left, &row[1], &row[3]);
    float height = show(&pane->y, box->top * place->scale_y + place->top,
                        box->bottom * place->scale_y + place->top, &row[2], &row[4]);
    float shown_width = row[3] - row[1], shown_height = row[4] - row[2];
    return shown_width > fminf(width / 2, LEAST_SHOWN_PIXELS) &&
           shown_height > fminf(height / 2, LEAST_SHOWN_PIXELS) &&
           shown_width * shown_height >= LEAST_SHOWN_SHARE * width * height;
}

/* Elements [from, to) of one sample's labels. */
struct label_piece {
    size_t from, to, position;
    enum dtype dtype;
    char *elements;
};

static void put_row(struct label_piece *piece, const float row[BOX_FIELDS])
{
    size_t from = MAX(piece->from, piece->position);
    size_t to = MIN(piece->to, piece->position + BOX_FIELDS);
    if (from < to)
        dtype_convert(piece->dtype,
                      piece->elements + (from - piece->from) * dtype_bytes(piece->dtype), DTYPE_F32,
                      row + (from - piece->position), to - from);
    piece->position += BOX_FIELDS;
}

static void put_scene(const struct box_set *set, const struct scene *scene,
                      struct label_piece *piece)
{
    for (const struct pane *pane = scene->panes; pane < scene->panes + scene->pane_count; pane++) {
        const struct boxed_photo *photo = &set->photos[pane->photo];
        struct letterbox place = box_set_letterbox(set, pane->photo);
        for (const struct box *box = set->boxes + photo->first;
             box < set->boxes + photo->first + photo->count; box++) {
            float row[BOX_FIELDS];
            if (!box->is_crowd && make_row(pane, &place, box, row))
                put_row(piece, row);
        }
    }
    while (piece->position < piece->to)
        put_row(piece, (const float[BOX_FIELDS]){-1});
}

static ebb_status read_labels(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    const struct box_set *set = array->context;
    uint64_t sample_elements = array_sample_elements(array);
    for (size_t done = 0, run; done < count; done += run) {
        size_t from = (first + done) % sample_elements;
        run = MIN(count - done, sample_elements - from);
        struct scene scene = scene_of(set, array->draw, (first + done) / sample_elements);
        put_scene(set, &scene,
                  &(struct label_piece){from, from + run, 0, dtype,
                                        (char *)elements + done * dtype_bytes(dtype)});
    }
    return EBB_OK;
}

struct array scene_labels(const struct box_set *set)
{
    struct array array = {
        .dtype = DTYPE_F32,
        .shape = SHAPE((int64_t)set->photo_count, MAX(set->most_boxes, 1), BOX_FIELDS),
        .read = set->photos ? read_labels : NULL,
        .context = (void *)set,
    };
    for (size_t i = 0; set->photos && set->boxes && i < set->photo_count; i++) {
        array.fingerprint = random_bits(array.fingerprint, set->photos[i].count);
        for (const struct box *box = set->boxes + set->photos[i].first;
             box < set->boxes + set->photos[i].first + set->photos[i].count; box++)
            array.fingerprint =
                fingerprint(box, offsetof(struct box, is_crowd), array.fingerprint + box->is_crowd);
    }
    return array;
}
