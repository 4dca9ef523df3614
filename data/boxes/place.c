/*
 * From boxes as their files state them to boxes in the upright photo. Most tools show a photo as
 * EXIF turns it, and some as it is stored. The size that they state tells which.
 */
#include "data/boxes/set.h"

#include "base/sizes.h"

#include <math.h>

#define NOT_CHOSEN UINT32_MAX

/*
 * A corner that the six digits of YOLO's fractions cannot tell from such a step is put on it, so
 * that a box has the same bits from every format. Any other corner keeps all of its digits.
 */
#define STEPS_PER_PIXEL 100
#define FRACTION_TOLERANCE 1e-6

#define SIZE_TOLERANCE 0.02
#define MOST_PROBED_PHOTOS 1000

struct size {
    double width, height;
};

/* The picture that one photo's boxes were drawn on. */
struct frame {
    struct size reach; /* of its stated boxes */
    struct size scale; /* from their unit to pixels */
    int orientation;   /* that turns it upright */
};

struct placing {
    const struct annotations *annotations;
    const struct box_choice *choice;
    struct box_set *set;
    uint32_t *samples; /* by record */
    struct frame *frames;
    bool knows_habit, ignores_exif; /* of the tool, as its other photos show */
    struct incidents turned, rescaled, clipped, empty;
    size_t repeated;
};

bool photo_probe(const struct photo_folder *folder, const struct photo *photo,
                 struct image_facts *facts)
{
    const struct picture any = {1, 1, 3, FIT_STRETCH};
    ebb_error cause;
    return image_decode(folder_path(folder, photo->name).text, &any, 0, NULL, facts, &cause) ==
           EBB_NO_PLAN;
}

/* ---- Frames ---- */

static struct size transposed(struct size size)
{
    return (struct size){size.height, size.width};
}

/* Scaling a photo rounds its sides to whole pixels. */
static bool has_same_shape(struct size a, struct size b)
{
    return fabs(a.width * b.height - a.height * b.width) <=
           fmax(SIZE_TOLERANCE * a.width * b.height,
                fmax(a.width + a.height, b.width + b.height) / 2);
}

static bool is_within(struct size reach, struct size size)
{
    return reach.width <= size.width * (1 + SIZE_TOLERANCE) + 2 &&
           reach.height <= size.height * (1 + SIZE_TOLERANCE) + 2;
}

/* 1 if the stated size is that of the photo as it is stored, -1 if as it is shown, and else 0. */
static int evidence_of_size(const struct record *record, struct size upright)
{
    struct size stated = {record->width, record->height};
    return record->width && record->height
               ? has_same_shape(stated, transposed(upright)) - has_same_shape(stated, upright)
               : 0;
}

/* A half turn or a mirror keeps the size, so those follow the photos with a quarter turn. */
static bool ignores_exif(struct placing *placing)
{
    const struct annotations *annotations = placing->annotations;
    const struct photo_folder *folder = annotations->folder;
    size_t step = folder->photos.count / MOST_PROBED_PHOTOS + 1;
    int votes = 0;
    for (size_t i = 0; !placing->knows_habit && i < folder->photos.count; i += step) {
        const struct photo *photo = &folder->photos.items[i];
        struct image_facts facts;
        if (photo->record && photo_probe(folder, photo, &facts) &&
            orientation_transposes(facts.orientation))
            votes += evidence_of_size(&annotations->records.items[photo->record - 1],
                                      (struct size){facts.width, facts.height});
    }
    placing->ignores_exif |= votes > 0;
    placing->knows_habit = true;
    return placing->ignores_exif;
}

static bool is_as_stored(struct placing *placing, const struct record *record, struct size reach,
                         struct size upright, int orientation)
{
    if (orientation <= 1)
        return false;
    int evidence = 0;
    if (orientation_transposes(orientation)) {
        evidence = evidence_of_size(record, upright);
        /* Boxes that leave the stated size show that a script has put it there. */
        if (!is_within(reach, (struct size){record->width, record->height}))
            evidence += 2 * (is_within(reach, transposed(upright)) - is_within(reach, upright));
    }
    return evidence ? evidence > 0 : ignores_exif(placing);
}

static ebb_status find_frame(struct placing *placing, size_t sample, int orientation,
                             ebb_error *error)
{
    const struct annotations *annotations = placing->annotations;
    const struct photo *photo = placing->choice->photos[sample];
    const struct record *record = &annotations->records.items[photo->record - 1];
    struct frame *frame = &placing->frames[sample];
    struct size size = {placing->set->photos[sample].width, placing->set->photos[sample].height};
    frame->scale = annotations->format == BOXES_YOLO ? size : (struct size){1, 1};
    if (annotations->format == BOXES_YOLO)
        return EBB_OK;
    if (is_as_stored(placing, record, frame->reach, size, orientation)) {
        frame->orientation = orientation;
        size = orientation_transposes(orientation) ? transposed(size) : size;
        incident_add(&placing->turned, record->file, record->line);
    }
    struct size stated = {record->width, record->height};
    if (!record->width || !record->height ||
        (fabs(stated.width - size.width) <= 1 && fabs(stated.height - size.height) <= 1) ||
        (!is_within(frame->reach, stated) && is_within(frame->reach, size)))
        return EBB_OK;
    if (!has_same_shape(stated, size))
        return fail(error, EBB_INVALID,
                    "%s is for a photo of %u x %u, and %s is %.0f x %.0f. If the photo has been "
                    "cut or turned since, draw its boxes again; if not, correct that size",
                    annotations_place(annotations, record->file, record->line).text, record->width,
                    record->height, folder_path(annotations->folder, photo->name).text, size.width,
                    size.height);
    frame->scale = (struct size){size.width / stated.width, size.height / stated.height};
    incident_add(&placing->rescaled, record->file, record->line);
    return EBB_OK;
}

/* ---- Boxes ---- */

struct range {
    double from, to;
};

static struct range mirrored(struct range range, double length)
{
    return (struct range){length - range.to, length - range.from};
}

static float settled(double position, double length)
{
    double inside = fmin(fmax(position, 0), length);
    double step = round(inside * STEPS_PER_PIXEL) / STEPS_PER_PIXEL + 0.0;
    return (float)(fabs(step - inside) <= FRACTION_TOLERANCE * length ? step : inside);
}

static void place_box(struct placing *placing, const struct stated_box *stated, int64_t label)
{
    const struct annotations *annotations = placing->annotations;
    const struct frame *frame = &placing->frames[placing->samples[stated->record]];
    struct boxed_photo *photo = &placing->set->photos[placing->samples[stated->record]];
    double origin = annotations->counts_from_one, width = photo->width, height = photo->height;
    struct range across = {(stated->left - origin) * frame->scale.width,
                           (stated->right - origin) * frame->scale.width};
    struct range down = {(stated->top - origin) * frame->scale.height,
                         (stated->bottom - origin) * frame->scale.height};
    int turn = frame->orientation;
    struct range x = orientation_transposes(turn) ? down : across;
    struct range y = orientation_transposes(turn) ? across : down;
    if (turn == 2 || turn == 3 || turn == 6 || turn == 7)
        x = mirrored(x, width);
    if (turn == 3 || turn == 4 || turn == 7 || turn == 8)
        y = mirrored(y, height);
    struct box box = {settled(x.from, width), settled(y.from, height), settled(x.to, width),
                      settled(y.to, height),  (uint32_t)label,         stated->is_crowd};
    uint32_t file = annotations->records.items[stated->record].file;
    if (box.right <= box.left || box.bottom <= box.top) {
        incident_add(&placing->empty, file, stated->line);
        return;
    }
    if (fmin(x.from, y.from) < -1.5 || x.to > width + 1.5 || y.to > height + 1.5)
        incident_add(&placing->clipped, file, stated->line);
    placing->set->boxes[photo->first + photo->count++] = box;
}

static int compare_boxes(const void *first, const void *second)
{
    const struct box *a = first, *b = second;
    const float differences[] = {(float)a->is_crowd - (float)b->is_crowd,
                                 a->top - b->top,
                                 a->left - b->left,
                                 a->bottom - b->bottom,
                                 a->right - b->right,
                                 (float)a->label - (float)b->label};
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i] > 0 ? 1 : -1;
    return 0;
}

/* So the order in the files does not matter. Returns how many repeats it has dropped. */
static size_t sort_boxes(struct box *boxes, uint32_t *count)
{
    uint32_t kept = 0, given = *count;
    qsort(boxes, given, sizeof *boxes, compare_boxes);
    for (uint32_t i = 0; i < given; i++)
        if (!kept || compare_boxes(&boxes[kept - 1], &boxes[i]))
            boxes[kept++] = boxes[i];
    *count = kept;
    return given - kept;
}

static ebb_status place_all(struct placing *placing, const uint8_t *orientations,
                            const int64_t *numbers, struct region *region, ebb_error *error)
{
    const struct annotations *annotations = placing->annotations;
    struct box_set *set = placing->set;
    memset(placing->samples, 0xff, annotations->records.count * sizeof *placing->samples);
    for (uint32_t i = 0; i < set->photo_count; i++)
        if (placing->choice->photos[i]->record)
            placing->samples[placing->choice->photos[i]->record - 1] = i;
    FOR_EACH (box, &annotations->boxes) {
        uint32_t sample = placing->samples[box->record];
        if (sample == NOT_CHOSEN)
            continue;
        struct size *reach = &placing->frames[sample].reach;
        *reach = (struct size){fmax(reach->width, box->right), fmax(reach->height, box->bottom)};
        set->photos[sample].count++;
    }
    uint32_t total = 0;
    for (size_t i = 0; i < set->photo_count; i++) {
        if (set->photos[i].count)
            TRY(find_frame(placing, i, orientations[i], error));
        set->photos[i].first = total;
        total += set->photos[i].count;
        set->photos[i].count = 0;
    }
    set->boxes = region_alloc(region, total + 1, sizeof *set->boxes);
    if (!set->boxes)
        return fail_memory(error);
    FOR_EACH (box, &annotations->boxes)
        if (placing->samples[box->record] != NOT_CHOSEN)
            place_box(placing, box, numbers[box->label]);
    for (size_t i = 0; i < set->photo_count; i++)
        placing->repeated += sort_boxes(set->boxes + set->photos[i].first, &set->photos[i].count);
    return EBB_OK;
}

/* `counted` is "box" or "photo". */
static void tell(const struct annotations *annotations, const struct incidents *incidents,
                 const char *before, const char *counted, const char *after)
{
    const char *plural = *counted == 'b' ? "es" : "s";
    if (incidents->count)
        source_notify(annotations->request, "%s %u %s%s %s, as in %s", before, incidents->count,
                      counted, incidents->count == 1 ? "" : plural, after,
                      annotations_place(annotations, incidents->file, incidents->line).text);
}

ebb_status boxes_place(const struct annotations *annotations, const struct box_choice *choice,
                       const uint8_t *orientations, const int64_t *numbers, bool is_final,
                       struct region *region, struct box_set *set, ebb_error *error)
{
    struct placing placing = {annotations, choice, set,
                              calloc(annotations->records.count + 1, sizeof *placing.samples),
                              calloc(choice->count + 1, sizeof *placing.frames)};
    ebb_status status = placing.samples && placing.frames
                            ? place_all(&placing, orientations, numbers, region, error)
                            : fail_memory(error);
    free(placing.samples);
    free(placing.frames);
    if (status != EBB_OK || !is_final)
        return status;
    tell(annotations, &placing.turned, "turning the boxes of", "photo",
         "labelled without EXIF's orientation");
    tell(annotations, &placing.rescaled, "scaling the boxes of", "photo",
         "labelled at another size");
    tell(annotations, &placing.clipped, "cutting", "box", "at the photo's edge");
    tell(annotations, &placing.empty, "skipping", "box", "without any area inside the photo");
    if (placing.repeated)
        source_notify(annotations->request, "skipping %zu exact cop%s of a box", placing.repeated,
                      placing.repeated == 1 ? "y" : "ies");
    return EBB_OK;
}
