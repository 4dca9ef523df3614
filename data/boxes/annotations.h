/*
 * The annotations of a folder of photos, in one form for all formats. Their boxes are still as the
 * files give them: placing them (set.h) needs each photo's size and orientation.
 */
#ifndef DATA_BOXES_ANNOTATIONS_H
#define DATA_BOXES_ANNOTATIONS_H

#include "data/boxes/paths.h"

#define MAX_BOX_CLASSES 10000
#define MAX_CLASS_NAME_BYTES 256
#define MAX_PHOTO_BOXES 4096
#define NO_NUMBER INT64_MAX

enum box_format { BOXES_NONE, BOXES_VOC, BOXES_YOLO, BOXES_COCO };

/* What one file, or one of COCO's images, says about one photo. */
struct record {
    uint32_t photo;         /* NO_PHOTO if there is none, or another record fits it better */
    uint32_t file, line;    /* among the folder's documents */
    uint32_t width, height; /* as stated, or 0 */
    uint8_t score, split;
};

/* Corners in pixels, or in YOLO's fractions. */
struct stated_box {
    float left, top, right, bottom;
    uint32_t record, line;
    uint16_t label;
    uint16_t is_crowd;
};

/* A box as it is stated, while their list doubles, or beside the box that it becomes. */
#define BYTES_PER_BOX (2 * sizeof(struct stated_box))

/* Something that is passed over or mended, with the first place where it was. */
struct incidents {
    uint32_t count, file, line;
};

/* One of the folders or lists of photos that data.yaml gives for a split. */
struct split_entry {
    const char *name; /* as a photo has */
    enum split split;
    unsigned line;
    bool is_found, is_list;
};

/* data.yaml */
struct yolo_config {
    const char *name, *path;
    VECTOR(struct split_entry) entries;
    VECTOR(const char *) names; /* by number; a gap is NULL */
    size_t class_count;         /* its `nc`, or 0 */
    bool has_keypoints;
};

/* All zeros is a closed one. Its texts are in the folder's region. */
struct annotations {
    const struct source_request *request;
    struct photo_folder *folder;
    enum box_format format;
    const char *given; /* the document that the request names, or NULL for a folder */
    struct yolo_config config;
    struct photo_index index;

    VECTOR(struct record) records;
    VECTOR(struct stated_box) boxes;
    uint64_t unkept_boxes;        /* that the budget has no room for */
    VECTOR(const char *) classes; /* by label, with those that are only declared */
    VECTOR(int64_t) numbers;      /* by label, as the files state them; or NO_NUMBER */
    struct table labels;          /* by name */
    struct incidents orphans;     /* annotations without a photo */
    bool counts_from_one;         /* pixels, as Pascal VOC does */

    struct strays backgrounds; /* photos that have no record, and so no objects */
    struct strays shared;      /* held-out photos that were listed for training too */
    bool repeats_training;     /* a held-out split has every training photo */
};

/* Whether the path is a data.yaml or a COCO file, by its name and its start. */
bool annotations_claim_file(const char *path);

/*
 * Lists the photos of the request's path, and sets `format` if they have boxes. The caller closes
 * both whatever happens.
 */
ebb_status annotations_find(const struct source_request *request, struct photo_folder *folder,
                            struct annotations *annotations, ebb_error *error);

/* Reads them, and sets each photo's split, `record` and `is_annotated`. */
ebb_status annotations_read(struct annotations *annotations, ebb_error *error);

/* Gives the notes on what was passed over. */
void annotations_tell(const struct annotations *annotations);

/* What it holds of the heap. */
uint64_t annotations_bytes(const struct annotations *annotations);
void annotations_close(struct annotations *annotations);

/* "cats/1.xml, line 7" */
struct photo_path annotations_place(const struct annotations *annotations, uint32_t file,
                                    uint32_t line);

/* NULL unless the box is on a photo that some split uses. */
static inline const struct photo *annotations_photo_of(const struct annotations *annotations,
                                                       const struct stated_box *box)
{
    uint32_t index = annotations->records.items[box->record].photo;
    const struct photo *photo =
        index == NO_PHOTO ? NULL : &annotations->folder->photos.items[index];
    return photo && photo->record == box->record + 1 ? photo : NULL;
}

static inline void incident_add(struct incidents *incidents, uint32_t file, uint32_t line)
{
    if (!incidents->count)
        *incidents = (struct incidents){0, file, line};
    incidents->count++;
}

#endif
