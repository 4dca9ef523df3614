/* Saving a detector's new head with its classes in the order that its data has stated. */
#include "model/classes.h"
#include "model/detection/detector.h"
#include "model/formats/write/writer.h"
#include "model/metadata.h"

/* Where each class goes. False unless the two are lists of the same `count` names. */
static bool find_rows(const char *trained_text, const char *saved_text, size_t count,
                      uint32_t *rows)
{
    json_t *trained = json_loads(trained_text, 0, NULL), *saved = json_loads(saved_text, 0, NULL);
    bool is_same = json_array_size(trained) == count && json_array_size(saved) == count;
    for (size_t i = 0; is_same && i < count; i++) {
        rows[i] = 0;
        while (rows[i] < count &&
               !json_equal(json_array_get(trained, i), json_array_get(saved, rows[i])))
            rows[i]++;
        is_same = rows[i] < count && json_array_set_new(saved, rows[i], json_null()) == 0;
    }
    json_decref(trained);
    json_decref(saved);
    return is_same;
}

/* Only a new head's layers are sure to be read by nothing else. */
static bool has_new_head(const struct detector *detector)
{
    for (int level = 0; level < detector->level_count; level++)
        for (size_t i = 1; i < detector->logits[level]->input_count; i++)
            if (!detector->logits[level]->inputs[i] ||
                !detector->logits[level]->inputs[i]->is_new_head)
                return false;
    return true;
}

ebb_status class_order_plan(struct model_writer *writer, ebb_error *error)
{
    const struct model *model = writer->model;
    const char *trained = model_metadata(model, EBB_CLASSES_KEY);
    const char *saved = model_metadata(model, CLASS_ORDER_KEY);
    writer->described = model;
    if (!saved)
        return EBB_OK;
    struct model *renamed = &writer->renamed;
    writer->described = renamed;
    renamed->source = model->source;
    FOR_EACH (entry, &model->metadata)
        if (strcmp(entry->key, CLASS_ORDER_KEY) != 0 && !vector_push(&renamed->metadata, *entry))
            return fail_memory(error);

    struct detector detector;
    if (!trained || !model_find_detector(model, &detector) || !has_new_head(&detector))
        return EBB_OK;
    uint32_t *rows = region_alloc(&writer->region, (size_t)detector.classes, sizeof *rows);
    if (!rows)
        return fail_memory(error);
    if (!find_rows(trained, saved, (size_t)detector.classes, rows))
        return EBB_OK;
    for (int level = 0; level < detector.level_count; level++)
        for (size_t i = 1; i < detector.logits[level]->input_count; i++)
            writer->destinations[detector.logits[level]->inputs[i]->index].rearrangement =
                (struct rearrangement){detector.classes, .rows = rows};
    return model_take_metadata(renamed, EBB_CLASSES_KEY, saved, error);
}
