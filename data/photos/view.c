#include "data/photos/view.h"

#include "base/random.h"
#include "base/sizes.h"
#include "data/photos/pictures.h"

#define ENLARGEMENT 1.25
#define SHADE_SPREAD 0.2f /* of brightness and of contrast */
#define IGNORED_PIXEL (-100)

enum draw { DRAW_ZOOM, DRAW_LEFT, DRAW_TOP, DRAW_FLIP, DRAW_BRIGHTNESS, DRAW_CONTRAST };

struct view {
    struct preprocessing recipe;
    struct picture stored;
    bool is_augmented, may_flip;
    struct pictures *pictures;
};

/* One sample in one epoch. Its pixel (x, y) lies at (left + x * step_x, top + y * step_y). */
struct framing {
    float left, top, step_x, step_y;
    float gain[3], bias[3]; /* from a stored value to the input */
    float least[3], most[3];
};

struct picture view_stored_picture(const struct preprocessing *recipe, bool is_augmented,
                                   bool is_mask)
{
    struct picture picture = recipe->picture;
    if (is_augmented && picture.fit != FIT_LETTERBOX) {
        picture.width = (int)(picture.width * ENLARGEMENT);
        picture.height = (int)(picture.height * ENLARGEMENT);
        picture.crop_pct = 0; /* the random crop takes its place */
    }
    picture.is_mask = is_mask;
    picture.channels = is_mask ? 1 : picture.channels;
    return picture;
}

static float drawn(uint64_t key, enum draw draw, float least, float most)
{
    return least + (most - least) * random_uniform(key, draw);
}

static void crop_at_random(const struct view *view, uint64_t key, struct framing *framing)
{
    const struct picture *stored = &view->stored, *shown = &view->recipe.picture;
    float zoom = drawn(key, DRAW_ZOOM, (float)(1 / ENLARGEMENT), 1);
    float width = zoom * (float)stored->width, height = zoom * (float)stored->height;
    framing->step_x = width / (float)shown->width;
    framing->step_y = height / (float)shown->height;
    framing->left =
        drawn(key, DRAW_LEFT, 0, (float)stored->width - width) + (framing->step_x - 1) / 2;
    framing->top =
        drawn(key, DRAW_TOP, 0, (float)stored->height - height) + (framing->step_y - 1) / 2;
    if (view->may_flip && random_uniform(key, DRAW_FLIP) < 0.5f) {
        framing->left += (float)(shown->width - 1) * framing->step_x;
        framing->step_x = -framing->step_x;
    }
}

static struct framing frame(const struct view *view, uint64_t key, float white)
{
    struct framing framing = {.step_x = 1, .step_y = 1};
    float brightness = 1, contrast = 1;
    if (view->is_augmented) {
        crop_at_random(view, key, &framing);
        brightness = drawn(key, DRAW_BRIGHTNESS, 1 - SHADE_SPREAD, 1 + SHADE_SPREAD);
        contrast = drawn(key, DRAW_CONTRAST, 1 - SHADE_SPREAD, 1 + SHADE_SPREAD);
    }
    for (int channel = 0; channel < view->recipe.picture.channels; channel++) {
        float mean = (float)view->recipe.mean[channel];
        float deviation = (float)view->recipe.deviation[channel];
        framing.gain[channel] = brightness * contrast / white / deviation;
        framing.bias[channel] = ((1 - contrast) / 2 - mean) / deviation;
        framing.least[channel] = -mean / deviation;
        framing.most[channel] = (1 - mean) / deviation;
    }
    return framing;
}

/* Part of one row of one channel. It lies between two stored rows. */
struct run {
    struct picture_rows rows;
    size_t lower; /* where the lower row starts */
    float lower_share;
    size_t x, count, channel;
};

static void render_photo(const struct view *view, const struct framing *framing, struct run run,
                         float *out)
{
    size_t step = (size_t)view->stored.channels;
    size_t upper = view->recipe.is_bgr ? 2 - run.channel : run.channel, lower = run.lower + upper;
    float gain = framing->gain[run.channel], bias = framing->bias[run.channel];
    float least = framing->least[run.channel], most = framing->most[run.channel];
    if (!view->is_augmented) {
        for (size_t i = 0; i < run.count; i++)
            out[i] = picture_value(&run.rows, upper + (run.x + i) * step) * gain + bias;
        return;
    }
    for (size_t i = 0; i < run.count; i++) {
        struct between at =
            locate(framing->left + (float)(int)(run.x + i) * framing->step_x, view->stored.width);
        float above = picture_value(&run.rows, upper + at.low * step);
        float below = picture_value(&run.rows, lower + at.low * step);
        above += at.share * (picture_value(&run.rows, upper + at.high * step) - above);
        below += at.share * (picture_value(&run.rows, lower + at.high * step) - below);
        float value = (above + run.lower_share * (below - above)) * gain + bias;
        out[i] = MIN(MAX(value, least), most);
    }
}

static void render_mask(const struct view *view, const struct framing *framing, struct run run,
                        float *out)
{
    size_t row = run.lower_share < 0.5f ? 0 : run.lower;
    float white = view->recipe.has_binary_masks ? 1 : IGNORED_PIXEL;
    bool is_255_white = !run.rows.low_bytes || !view->recipe.has_class_255;
    for (size_t i = 0; i < run.count; i++) {
        struct between at =
            locate(framing->left + (float)(run.x + i) * framing->step_x, view->stored.width);
        float value = picture_value(&run.rows, row + (at.share < 0.5f ? at.low : at.high));
        out[i] = value == UINT16_MAX || (value == UINT8_MAX && is_255_white) ? white : value;
    }
}

static ebb_status render(const struct array *array, uint64_t element, size_t *count, float *out,
                         ebb_error *error)
{
    struct view *view = array->context;
    uint64_t sample_elements = array_sample_elements(array), sample = element / sample_elements;
    size_t index = element % sample_elements;
    size_t width = (size_t)view->recipe.picture.width, height = (size_t)view->recipe.picture.height;
    size_t channels = (size_t)view->stored.channels;
    size_t lanes = view->recipe.is_channels_last ? channels : 1; /* channels within a row */
    size_t row = index / (width * lanes), column = index % (width * lanes);
    *count = MIN(*count, width * lanes - column);

    bool is_16_bit = picture_is_16_bit(view->pictures, sample);
    struct framing framing =
        frame(view, random_bits(array->draw, sample), is_16_bit ? UINT16_MAX : UINT8_MAX);
    struct between at =
        locate(framing.top + (float)(row % height) * framing.step_y, view->stored.height);
    struct run run = {.lower_share = at.share};
    TRY(pictures_fetch(view->pictures, &array->file, 0, sample, at.low, &run.rows, error));
    run.lower = (at.high - at.low) * (size_t)view->stored.width * channels;
    for (size_t lane = 0; lane < MIN(lanes, *count); lane++) {
        float values[RUN_ELEMENTS];
        run.x = (column + lane) / lanes;
        run.count = (*count - lane + lanes - 1) / lanes;
        run.channel = lanes > 1 ? (column + lane) % lanes : row / height;
        (view->stored.is_mask ? render_mask : render_photo)(view, &framing, run,
                                                            lanes > 1 ? values : out);
        for (size_t i = 0; lanes > 1 && i < run.count; i++)
            out[lane + i * lanes] = values[i];
    }
    return EBB_OK;
}

static ebb_status read_view(const struct array *array, uint64_t first, size_t count,
                            enum dtype dtype, void *elements, ebb_error *error)
{
    return pictures_read_runs(render, array, first, count, dtype, elements, error);
}

static void advise_view(const struct array *array, uint64_t first, uint64_t count,
                        file_advice advice)
{
    const struct view *view = array->context;
    uint64_t end = pictures_advised_end(array, first, count, advice);
    for (uint64_t sample = first / array_sample_elements(array); sample < end; sample++)
        pictures_advise(view->pictures, &array->file, sample, advice);
}

static void release_view(void *context)
{
    struct view *view = context;
    pictures_close(view->pictures);
    free(view);
}

ebb_status view_open(const struct pack *pack, const uint32_t *slots, size_t count,
                     const struct preprocessing *recipe, const struct ebb_data_options *options,
                     struct array *array, ebb_error *error)
{
    struct view *view = malloc(sizeof *view);
    if (!view)
        return fail_memory(error);
    *view = (struct view){*recipe, pack->picture, options->augment, !options->no_flip};

    const struct picture *shown = &recipe->picture;
    int64_t samples = (int64_t)count;
    struct array opened = {
        .dtype = pack->picture.is_mask ? DTYPE_I64 : DTYPE_F32,
        .shape = pack->picture.is_mask ? SHAPE(samples, shown->height, shown->width)
                 : recipe->is_channels_last
                     ? SHAPE(samples, shown->height, shown->width, shown->channels)
                     : SHAPE(samples, shown->channels, shown->height, shown->width),
        .read = read_view,
        .advise = advise_view,
        .context = view,
        .release = release_view,
    };
    size_t channel_bytes = (size_t)shown->channels * sizeof(double);
    opened.fingerprint = fingerprint(recipe->mean, channel_bytes,
                                     fingerprint(recipe->deviation, channel_bytes, recipe->is_bgr));
    ebb_status status = pictures_open(pack, slots, count, 1, &view->pictures, &opened, error);
    if (status == EBB_OK)
        *array = opened;
    else
        release_view(view);
    return status;
}
