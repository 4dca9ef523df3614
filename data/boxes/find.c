/* Whether photos have boxes, and in which format: by the files' names and their first bytes. */
#include "data/boxes/readers.h"

#include "base/sizes.h"
#include "model/detection/detector.h"

#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#define YAML_SUFFIXES ".yaml .yml"

/* Of each kind, no more files are looked into. */
#define MOST_PEEKS 32

/* The documents of one kind. */
struct evidence {
    size_t matched; /* that have a photo's name */
    size_t peeks;
    bool is_seen; /* one of them has the format */
};

bool annotations_claim_file(const char *path)
{
    return path_has_suffix(path, YAML_SUFFIXES) || coco_is_file(path, true);
}

/* ---- One file ---- */

/* Makes the file's folder the root, or the one above it. */
static ebb_status start_at_file(struct annotations *annotations, bool is_above, ebb_error *error)
{
    struct photo_folder *folder = annotations->folder;
    const char *path = annotations->request->path, *leaf = path_leaf(path);
    char whole[PATH_MAX];
    folder_close(folder);
    *folder = (struct photo_folder){0};
    folder->root = region_format(&folder->region, "%.*s", (int)(leaf - path), path);
    annotations->given = leaf;
    if (folder->root && is_above && realpath(*folder->root ? folder->root : ".", whole)) {
        const char *own = path_leaf(whole);
        struct photo_path above = path_beside(path, "..");
        folder->root = region_format(&folder->region, "%s%s", above.text, *above.text ? "/" : "");
        annotations->given = region_format(&folder->region, "%s/%s", own, leaf);
    }
    return folder->root && annotations->given ? EBB_OK : fail_memory(error);
}

/* A COCO file lies with its photos, or in a folder beside them. */
static ebb_status list_around_coco(struct annotations *annotations, ebb_error *error)
{
    struct photo_folder *folder = annotations->folder;
    for (int is_above = 0; is_above < 2 && !folder->photos.count; is_above++) {
        TRY(start_at_file(annotations, is_above, error));
        TRY(folder_add(annotations->request, folder, "", error));
    }
    annotations->format = BOXES_COCO;
    return vector_push(&folder->documents, annotations->given) ? EBB_OK : fail_memory(error);
}

/* ---- A folder ---- */

static bool is_among_labels(const char *name)
{
    return !strncasecmp(name, "labels/", strlen("labels/")) || strcasestr(name, "/labels/");
}

static void weigh(struct annotations *annotations, uint32_t file, struct evidence *evidence)
{
    const char *name = document_name(annotations, file);
    enum box_format format = path_has_suffix(name, ".xml")    ? BOXES_VOC
                             : path_has_suffix(name, ".txt")  ? BOXES_YOLO
                             : path_has_suffix(name, ".json") ? BOXES_COCO
                                                              : BOXES_NONE;
    evidence += format;
    bool is_matched = format && document_photo(annotations, file, NULL).photo != NO_PHOTO;
    evidence->matched += is_matched;
    /* Other programs leave a JSON file with each photo's name. */
    if (!format || evidence->is_seen || evidence->peeks == MOST_PEEKS ||
        (format == BOXES_YOLO && !is_matched) || (format == BOXES_COCO && is_matched))
        return;
    struct photo_path path = annotations_place(annotations, file, 0);
    enum yolo_evidence rows = format == BOXES_YOLO ? yolo_evidence(path.text) : YOLO_NOT;
    evidence->is_seen = format == BOXES_YOLO
                            ? rows == YOLO_ROWS || (rows == YOLO_NOT && is_among_labels(name))
                        : format == BOXES_VOC ? voc_is_file(path.text)
                                              : coco_is_file(path.text, false);
    evidence->peeks += rows != YOLO_EMPTY;
}

static bool is_yolo_config(const struct photo_folder *folder, const char *name)
{
    char head[16 * KIB] = "\n";
    if (!path_has_suffix(name, YAML_SUFFIXES))
        return false;
    document_head(folder_path(folder, name).text, head + 1, sizeof head - 1);
    return !strcasecmp(path_leaf(name), "data.yaml") || strstr(head, "\nnames") ||
           strstr(head, "\nnc:") || strstr(head, "\xbfnames");
}

/* The shallowest, and there data.yaml. `rival` is one that does as well, or NULL. */
static const char *find_config(const struct photo_folder *folder, const char **rival)
{
    const char *best = *rival = NULL;
    int least = INT_MAX;
    FOR_EACH (name, &folder->documents) {
        int rank = strcasecmp(path_leaf(*name), "data.yaml") != 0;
        for (const char *c = *name; *c; c++)
            rank += *c == '/' ? 2 : 0;
        if (rank > least || !is_yolo_config(folder, *name))
            continue;
        *rival = rank == least ? best : NULL;
        best = *name;
        least = rank;
    }
    return best;
}

/* A folder that has been converted holds two formats. The one that covers more photos is taken. */
static ebb_status choose_format(struct annotations *annotations, bool has_config, ebb_error *error)
{
    struct photo_folder *folder = annotations->folder;
    struct evidence evidence[BOXES_COCO + 1] = {0};
    TRY(photo_index_open(folder, &annotations->index, error));
    bool has_names = has_config;
    for (uint32_t file = 0; file < folder->documents.count; file++) {
        weigh(annotations, file, evidence);
        has_names |= yolo_is_class_list(document_name(annotations, file));
    }
    const struct evidence *voc = &evidence[BOXES_VOC], *yolo = &evidence[BOXES_YOLO];
    size_t voc_photos = voc->is_seen ? MAX(voc->matched, 1) : 0;
    size_t yolo_photos = yolo->is_seen || has_config ? yolo->matched : 0;
    if (yolo_photos && (has_config || yolo_photos > voc_photos))
        annotations->format = BOXES_YOLO;
    else if (voc_photos)
        annotations->format = BOXES_VOC;
    bool lacks_names = annotations->format == BOXES_YOLO && !has_names;
    if (evidence[BOXES_COCO].is_seen && !(has_config && yolo_photos) &&
        (lacks_names || 2 * MAX(voc_photos, yolo_photos) < folder->photos.count))
        annotations->format = BOXES_COCO;
    photo_index_close(&annotations->index);
    return EBB_OK;
}

/* Whether the model was trained here on a class that is named as the first photo's folder. */
static bool knows_folders(const struct model *model, const struct photo_folder *folder)
{
    const char *classes = model_metadata(model, EBB_CLASSES_KEY);
    struct photo_path parent = path_beside(folder->photos.items->name, ".");
    char quoted[NAME_MAX + 3];
    snprintf(quoted, sizeof quoted, "\"%.*s\"", NAME_MAX, path_leaf(parent.text));
    return classes && model->origin == ORIGIN_ONNX && strstr(classes, quoted) &&
           path_whereabouts(folder->photos.items->name).last_folder;
}

/* Folders of classes or masks may have boxes too. A run or a model that uses those goes on so. */
static bool wants_boxes(const struct source_request *request, const struct photo_folder *folder)
{
    const struct ebb_data_options *options = request->options;
    const struct model *model = request->recipe_model;
    if (!folder->documents.count || options->targets_input || options->ignores_metadata_hints)
        return false;
    if (options->loss == EBB_LOSS_DETECTION || (model && model_is_detector(model)))
        return true;
    return options->loss == EBB_LOSS_AUTO && !options->unlabelled && !folder_has_masks(folder) &&
           !(model && knows_folders(model, folder));
}

static ebb_status find_in_folder(struct annotations *annotations, ebb_error *error)
{
    const struct source_request *request = annotations->request;
    struct photo_folder *folder = annotations->folder;
    TRY(folder_list(request, folder, error));
    if (!wants_boxes(request, folder))
        return EBB_OK;
    const char *rival, *config = find_config(folder, &rival);
    TRY(choose_format(annotations, config, error));
    if (annotations->format != BOXES_YOLO || !config)
        return folder_sort(request, folder, error);
    if (rival)
        return fail(error, EBB_INVALID, "%s has both %s and %s. Give one of them as the data",
                    request->path, rival, config);
    TRY(yolo_read_config(annotations, config, error));
    return folder_sort(request, folder, error);
}

ebb_status annotations_find(const struct source_request *request, struct photo_folder *folder,
                            struct annotations *annotations, ebb_error *error)
{
    *folder = (struct photo_folder){0};
    *annotations = (struct annotations){request, folder};
    struct stat about;
    if (stat(request->path, &about) || S_ISDIR(about.st_mode) ||
        !annotations_claim_file(request->path))
        return find_in_folder(annotations, error);
    if (!path_has_suffix(request->path, YAML_SUFFIXES)) {
        TRY(list_around_coco(annotations, error));
        if (!folder->photos.count)
            return fail(error, EBB_INVALID, "%s has no photos in its folder, or in the one above",
                        request->path);
        return folder_sort(request, folder, error);
    }
    annotations->format = BOXES_YOLO;
    TRY(start_at_file(annotations, false, error));
    TRY(yolo_read_config(annotations, annotations->given, error));
    return folder_sort(request, folder, error);
}
