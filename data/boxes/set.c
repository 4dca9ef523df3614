#include "data/boxes/set.h"

#include "base/sizes.h"
#include "data/boxes/classes.h"
#include "data/boxes/scene.h"

#include <math.h>

#define SURVEYED_PHOTOS 64

/* A few more boxes on the busiest photo then seldom change the step, and so its plan. */
#define ROW_GRAIN 8

struct making {
    const struct source_request *request;
    const struct annotations *annotations;
    const struct box_choice *choice;
    struct catalog *catalog;
    struct box_set *set;
    struct region scratch;
    int64_t *numbers; /* the label of each of the annotations' classes */
};

static bool is_first_telling(const struct making *making)
{
    const struct ebb_data_options *options = making->request->options;
    const struct catalog *catalog = making->catalog;
    bool has_splits = catalog->has_held_out || catalog->has_validation;
    return making->request->model &&
           (!making->request->model->most_boxes ||
            !(options->part_from > 0 || (options->held_out && has_splits)));
}

static ebb_status number_classes(struct making *making, ebb_error *error)
{
    TRY(boxes_number_classes(making->annotations, is_first_telling(making), &making->scratch,
                             making->catalog, &making->numbers, error));
    making->set->counts =
        region_alloc(&making->catalog->region, making->catalog->classes.count, sizeof(uint64_t));
    return making->set->counts ? EBB_OK : fail_memory(error);
}

/* ---- Without a model ---- */

static int compare_numbers(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double quantile(double *values, size_t count, double share)
{
    qsort(values, count, sizeof *values, compare_numbers);
    return count ? values[(size_t)(share * (double)count)] : 0;
}

static ebb_status summarize(struct making *making, const struct box_set *sample, ebb_error *error)
{
    size_t photos = sample->photo_count, count = 0;
    double aspects[SURVEYED_PHOTOS], lengths[SURVEYED_PHOTOS];
    for (size_t i = 0; i < photos; i++)
        count += sample->photos[i].count;
    double *sides = region_alloc(&making->scratch, count + 1, sizeof *sides), *side = sides;
    if (!sides)
        return fail_memory(error);
    for (size_t i = 0; i < photos; i++) {
        const struct boxed_photo *photo = &sample->photos[i];
        aspects[i] = (double)photo->width / photo->height;
        lengths[i] = MAX(photo->width, photo->height);
        for (const struct box *box = sample->boxes + photo->first;
             box < sample->boxes + photo->first + photo->count && !box->is_crowd; box++)
            *side++ =
                sqrt((double)(box->right - box->left) * (box->bottom - box->top)) / lengths[i];
    }
    count = (size_t)(side - sides);
    making->set->survey =
        (struct box_survey){quantile(aspects, photos, 0.5), quantile(lengths, photos, 0.5),
                            quantile(sides, count, 0.1), quantile(sides, count, 0.5)};
    return EBB_OK;
}

/* By the headers of some photos. One that cannot be read is for decoding to name. */
static ebb_status survey_sizes(struct making *making, ebb_error *error)
{
    const struct box_choice *all = making->choice;
    const struct photo *photos[SURVEYED_PHOTOS];
    struct boxed_photo boxed[SURVEYED_PHOTOS];
    uint8_t orientations[SURVEYED_PHOTOS];
    size_t wanted = MIN(all->count, SURVEYED_PHOTOS), count = 0;
    for (size_t i = 0; i < wanted; i++) {
        struct image_facts facts;
        photos[count] = all->photos[i * all->count / wanted];
        if (!photo_probe(making->annotations->folder, photos[count], &facts))
            continue;
        orientations[count] = facts.orientation;
        boxed[count++] = (struct boxed_photo){facts.width, facts.height};
    }
    struct box_set sample = {count, boxed};
    TRY(boxes_place(making->annotations, &(struct box_choice){photos, count}, orientations,
                    making->numbers, false, &making->scratch, &sample, error));
    return summarize(making, &sample, error);
}

static ebb_status count_stated(struct making *making, ebb_error *error)
{
    const struct annotations *annotations = making->annotations;
    bool *is_chosen = region_alloc(&making->scratch, annotations->records.count + 1, 1);
    if (!is_chosen)
        return fail_memory(error);
    for (size_t i = 0; i < making->choice->count; i++)
        is_chosen[making->choice->photos[i]->record] = true;
    FOR_EACH (box, &annotations->boxes)
        if (is_chosen[box->record + 1] && !box->is_crowd && box->right > box->left &&
            box->bottom > box->top)
            making->set->counts[making->numbers[box->label]]++;
    return EBB_OK;
}

static ebb_status survey(struct making *making, ebb_error *error)
{
    TRY(number_classes(making, error));
    TRY(count_stated(making, error));
    return survey_sizes(making, error);
}

/* ---- With one ---- */

/* Over all splits, since they share one step. */
static ebb_status count_rows(struct making *making, int64_t *rows, ebb_error *error)
{
    const struct annotations *annotations = making->annotations;
    uint32_t *counts = region_alloc(&making->scratch, annotations->records.count, sizeof *counts);
    if (!counts)
        return fail_memory(error);
    FOR_EACH (box, &annotations->boxes) {
        if (annotations_photo_of(annotations, box) && !box->is_crowd &&
            ++counts[box->record] > MAX_PHOTO_BOXES)
            return fail(error, EBB_INVALID, "%s is past the limit of %d boxes on a photo",
                        annotations_place(annotations, annotations->records.items[box->record].file,
                                          box->line)
                            .text,
                        MAX_PHOTO_BOXES);
    }
    *rows = 0;
    for (int pane = 0; pane < (making->set->mosaic > 0 ? MOST_PANES : 1); pane++) {
        uint32_t *most = counts;
        for (size_t i = 0; i < annotations->records.count; i++)
            most = counts[i] > *most ? &counts[i] : most;
        *rows += *most;
        *most = 0;
    }
    *rows = (int64_t)round_up((uint64_t)MAX(*rows, 1), ROW_GRAIN);
    return EBB_OK;
}

/* Data that is only scored follows the step that the run already has. */
static ebb_status size_labels(struct making *making, ebb_error *error)
{
    const struct ebb_data_options *options = making->request->options;
    struct box_set *set = making->set;
    int64_t known = making->request->model->most_boxes, needed, busiest = 0;
    TRY(count_rows(making, &needed, error));
    set->most_boxes =
        known && (options->held_out || options->part_from > 0) ? known : MAX(known, needed);
    for (const struct boxed_photo *photo = set->photos; photo < set->photos + set->photo_count;
         photo++) {
        int64_t count = 0;
        for (; count < photo->count && !set->boxes[photo->first + count].is_crowd; count++)
            set->counts[set->boxes[photo->first + count].label]++;
        busiest = MAX(busiest, count);
    }
    if (busiest > set->most_boxes)
        source_notify(making->request,
                      "a photo of %s has %lld boxes, more than any that is trained on. Its mAP "
                      "counts them all, and its loss the first %lld",
                      making->request->path, (long long)busiest, (long long)set->most_boxes);
    return EBB_OK;
}

static ebb_status make(struct making *making, ebb_error *error)
{
    const struct box_choice *choice = making->choice;
    struct box_set *set = making->set;
    if (!choice->pack)
        return making->annotations ? survey(making, error) : EBB_OK;
    if (making->annotations)
        TRY(number_classes(making, error));
    set->input = choice->pack->picture;
    set->photos = region_alloc(&making->catalog->region, choice->count, sizeof *set->photos);
    uint8_t *orientations = region_alloc(&making->scratch, choice->count, 1);
    if (!set->photos || !orientations)
        return fail_memory(error);
    for (size_t i = 0; i < choice->count; i++) {
        const struct pack_entry *entry = &choice->pack->entries.items[choice->slots[i]];
        set->photos[i] = (struct boxed_photo){entry->width, entry->height};
        orientations[i] = entry->orientation;
    }
    if (!making->annotations)
        return EBB_OK;
    if (is_first_telling(making))
        annotations_tell(making->annotations);
    TRY(boxes_place(making->annotations, choice, orientations, making->numbers, true,
                    &making->catalog->region, set, error));
    return size_labels(making, error);
}

ebb_status box_set_make(const struct source_request *request, const struct annotations *annotations,
                        const struct box_choice *choice, struct catalog *catalog, ebb_error *error)
{
    const struct ebb_data_options *options = request->options;
    if (!(options->mosaic >= 0 && options->mosaic <= 1))
        return fail(error, EBB_INVALID, "--mosaic is a share from 0 to 1, and not %g",
                    options->mosaic);
    struct box_set *set = catalog->boxes = region_alloc(&catalog->region, 1, sizeof *set);
    if (!set)
        return fail_memory(error);
    *set = (struct box_set){
        choice->count, .is_augmented = options->augment, .may_flip = !options->no_flip,
        .mosaic = options->augment && choice->count >= MOST_PANES ? options->mosaic : 0};
    struct making making = {request, annotations, choice, catalog, set};
    ebb_status status = make(&making, error);
    region_free(&making.scratch);
    return status;
}

struct letterbox box_set_letterbox(const struct box_set *set, size_t photo)
{
    uint32_t width = set->photos[photo].width, height = set->photos[photo].height;
    struct picture_area area = picture_content(&set->input, width, height);
    return (struct letterbox){(float)area.width / (float)width,
                              (float)area.height / (float)height,
                              (float)area.left,
                              (float)area.top,
                              width,
                              height};
}
