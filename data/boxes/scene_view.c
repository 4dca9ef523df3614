/* The pixels of scenes, from a pack of letterboxed photos, with their channels first. */
#include "data/boxes/scene.h"

#include "base/sizes.h"
#include "data/photos/pictures.h"

/* A run reads at most so many stored pixels: no scene shrinks a photo to half. */
#define LINE_PIXELS (2 * RUN_ELEMENTS)

struct scene_view {
    const struct box_set *set;
    struct pictures *pictures;
    float white;
    /* The latest, which serves every row of its sample. */
    bool has_scene;
    uint64_t draw, sample;
    struct scene scene;
    float line[LINE_PIXELS];
};

/* Where the centre of a shown pixel lies among the photo's stored ones. */
static inline struct between locate_shown(const struct pane_axis *axis, float step, int shown)
{
    return locate(((float)shown + 0.5f - axis->shift) * step - 0.5f - (float)axis->stored_from,
                  axis->stored_to - axis->stored_from);
}

/* Blends the two rows and the channels of `count` stored pixels, from pixel `first` on. */
static void blend_line(const struct picture_rows *rows, size_t lower, float lower_share,
                       const float *mix, size_t channels, size_t first, size_t count, float *line)
{
    float white = rows->low_bytes ? UINT16_MAX : UINT8_MAX, above[3], below[3];
    for (size_t channel = 0; channel < channels; channel++) {
        above[channel] = mix[channel] * (1 - lower_share) / white;
        below[channel] = mix[channel] * lower_share / white;
    }
    if (channels == 3 && !rows->low_bytes) {
        const uint8_t *a = rows->bytes + 3 * first, *b = a + lower;
        for (size_t i = 0; i < count; i++, a += 3, b += 3)
            line[i] = above[0] * (float)a[0] + above[1] * (float)a[1] + above[2] * (float)a[2] +
                      (below[0] * (float)b[0] + below[1] * (float)b[1] + below[2] * (float)b[2]);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        line[i] = 0;
        for (size_t channel = 0, at = (first + i) * channels; channel < channels; channel++, at++)
            line[i] += above[channel] * picture_value(rows, at) +
                       below[channel] * picture_value(rows, lower + at);
    }
}

/* Shown pixels [from, to) of row `y` of one channel, all of which the pane covers. */
static ebb_status render_pane(const struct array *array, int index, int channel, int y, int from,
                              int to, float *out, ebb_error *error)
{
    struct scene_view *view = array->context;
    const struct pane *pane = &view->scene.panes[index];
    const struct picture *input = &view->set->input;
    struct between down = locate_shown(&pane->y, 1 / pane->y.zoom, y);
    struct picture_rows rows;
    TRY(pictures_fetch(view->pictures, &array->file, index % 2, pane->photo,
                       (size_t)pane->y.stored_from + down.low, &rows, error));
    float step = 1 / pane->x.zoom, *line = view->line, white = view->white;
    struct between start = locate_shown(&pane->x, step, from);
    struct between end = locate_shown(&pane->x, step, to - 1);
    /* With a pixel to spare at each end, in case the loop below rounds a position otherwise. */
    size_t first = MAX(MIN(start.low, end.low), 1) - 1;
    size_t count =
        MIN(MAX(start.high, end.high) + 2, (size_t)(pane->x.stored_to - pane->x.stored_from)) -
        first;
    blend_line(&rows, (down.high - down.low) * (size_t)input->width * (size_t)input->channels,
               down.share, view->scene.colours[channel], (size_t)input->channels,
               (size_t)pane->x.stored_from + first, count, line);
    for (int x = from; x < to; x++) {
        struct between at = locate_shown(&pane->x, step, x);
        float value = line[at.low - first];
        value += at.share * (line[at.high - first] - value);
        out[x - from] = MIN(MAX(value, 0), 1) * white;
    }
    return EBB_OK;
}

static ebb_status render(const struct array *array, uint64_t index, size_t *count, float *out,
                         ebb_error *error)
{
    struct scene_view *view = array->context;
    const struct picture *input = &view->set->input;
    uint64_t sample = index / picture_bytes(input);
    int within = (int)(index % picture_bytes(input)), left = within % input->width;
    int y = within / input->width % input->height, channel = within / input->width / input->height;
    *count = MIN(*count, (size_t)(input->width - left));
    if (!view->has_scene || view->draw != array->draw || view->sample != sample) {
        view->scene = scene_of(view->set, array->draw, sample);
        view->has_scene = true;
        view->draw = array->draw;
        view->sample = sample;
    }
    for (size_t i = 0; i < *count; i++)
        out[i] = LETTERBOX_GREY * (1.0f / UINT8_MAX) * view->white;
    for (int i = 0; i < view->scene.pane_count; i++) {
        const struct pane *pane = &view->scene.panes[i];
        int from = MAX(pane->x.from, left), to = MIN(pane->x.to, left + (int)*count);
        if (y >= pane->y.from && y < pane->y.to && from < to)
            TRY(render_pane(array, i, channel, y, from, to, out + (from - left), error));
    }
    return EBB_OK;
}

static ebb_status read_scenes(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    return pictures_read_runs(render, array, first, count, dtype, elements, error);
}

static void advise_scenes(const struct array *array, uint64_t first, uint64_t count,
                          file_advice advice)
{
    const struct scene_view *view = array->context;
    uint64_t end = pictures_advised_end(array, first, count, advice);
    for (uint64_t sample = first / array_sample_elements(array); sample < end; sample++) {
        struct scene scene = scene_of(view->set, array->draw, sample);
        for (int pane = 0; pane < scene.pane_count; pane++)
            pictures_advise(view->pictures, &array->file, scene.panes[pane].photo, advice);
    }
}

static void release_scenes(void *context)
{
    struct scene_view *view = context;
    pictures_close(view->pictures);
    free(view);
}

ebb_status scene_view_open(const struct box_set *set, const struct pack *pack,
                           const uint32_t *slots, float white, struct array *array,
                           ebb_error *error)
{
    struct scene_view *view = calloc(1, sizeof *view);
    if (!view)
        return fail_memory(error);
    view->set = set;
    view->white = white;
    const struct picture *input = &set->input;
    *array = (struct array){
        .dtype = DTYPE_F32,
        .shape = SHAPE((int64_t)set->photo_count, input->channels, input->height, input->width),
        .read = read_scenes,
        .advise = advise_scenes,
        .context = view,
        .release = release_scenes,
    };
    ebb_status status = pictures_open(pack, slots, set->photo_count, set->mosaic > 0 ? 2 : 1,
                                      &view->pictures, array, error);
    if (status != EBB_OK)
        array_close(array);
    return status;
}
