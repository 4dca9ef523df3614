#include "data/binding/survey.h"

#include "base/ceiling.h"
#include "base/sizes.h"
#include "data/binding/data.h"
#include "data/boxes/set.h"
#include "data/table/cells.h"
#include "model/classes.h"
#include "ops/training/loss.h"

#include <jansson.h>
#include <math.h>

#define CHUNK_ELEMENTS 1024

/* ---- Before the data is opened ---- */

struct tally {
    struct data_survey *survey;
    bool has_classes; /* so far */
    double last_label;
    uint64_t rows; /* that the means cover; the deviations are still sums of squares */
};

static bool count_class(struct tally *tally, double label)
{
    class_counts *counts = &tally->survey->counts;
    if (label == IGNORED_LABEL)
        return true;
    tally->has_classes &= label >= 0 && label < EBB_MOST_SCORED_CLASSES && label == floor(label);
    while (tally->has_classes && (double)counts->count <= label)
        if (!vector_push(counts, 0))
            return false;
    if (tally->has_classes)
        counts->items[(size_t)label]++;
    tally->survey->runs += label != tally->last_label;
    tally->last_label = label;
    return true;
}

/* Welford's sums, which lose nothing on numbers that are far from zero. */
static void add_to_moments(struct tally *tally, uint64_t place, double value)
{
    struct data_survey *survey = tally->survey;
    tally->rows += place == 0;
    double distance = value - survey->means[place];
    survey->means[place] += distance / (double)tally->rows;
    survey->deviations[place] += distance * (value - survey->means[place]);
}

static ebb_status scan(const struct array *labels, const struct subset *part, struct tally *tally,
                       ebb_error *error)
{
    uint64_t width = array_sample_elements(labels), end = (uint64_t)shape_elements(&labels->shape);
    for (uint64_t first = 0; first < end; first += CHUNK_ELEMENTS) {
        float values[CHUNK_ELEMENTS];
        size_t count = MIN(CHUNK_ELEMENTS, end - first);
        TRY(array_read_in_pass(labels, first, count, DTYPE_F32, values, error));
        for (size_t i = 0; i < count; i++) {
            if (part->words && !subset_has(part, (first + i) / width))
                continue;
            if (!count_class(tally, values[i]))
                return fail_memory(error);
            if (width <= MOST_LABEL_SCALES)
                add_to_moments(tally, (first + i) % width, values[i]);
        }
    }
    for (size_t place = 0; place < MOST_LABEL_SCALES && tally->rows; place++)
        tally->survey->deviations[place] =
            sqrt(tally->survey->deviations[place] / (double)tally->rows);
    return EBB_OK;
}

static bool lists_all(const json_t *list, const struct catalog *catalog)
{
    size_t found = 0;
    FOR_EACH (name, &catalog->classes)
        for (size_t i = 0; i < json_array_size(list); i++) {
            const char *known = json_string_value(json_array_get(list, i));
            if (known &&
                (catalog->is_photos ? strcmp(known, *name)
                                    : strcmp(name_key(known).text, name_key(*name).text)) == 0) {
                found++;
                break;
            }
        }
    return found == catalog->classes.count;
}

/* Another program's list counts only if it has no more, so two of ImageNet's names get a head of
 * two. */
static enum class_names compare_names(const struct model *model, const struct catalog *catalog)
{
    if (!catalog->classes.count || !model)
        return catalog->classes.count ? NAMES_NEW : NAMES_ABSENT;
    const char *own = model_metadata(model, EBB_CLASSES_KEY);
    char *foreign =
        own ? NULL : model_find_class_list(model, catalog->classes.items, catalog->classes.count);
    json_t *list = own || foreign ? json_loads(own ? own : foreign, 0, NULL) : NULL;
    enum class_names names =
        json_array_size(list) == catalog->classes.count ? NAMES_OF_MODEL : NAMES_NEW;
    if (own)
        names = lists_all(list, catalog) ? NAMES_OF_MODEL : NAMES_OF_ANOTHER;
    json_decref(list);
    free(foreign);
    return names;
}

static ebb_status survey_boxes(const struct catalog *catalog, struct data_survey *survey,
                               ebb_error *error)
{
    survey->boxes = catalog->boxes->survey;
    for (size_t i = 0; i < catalog->classes.count; i++)
        if (!vector_push(&survey->counts, (double)catalog->boxes->counts[i]))
            return fail_memory(error);
    return EBB_OK;
}

static ebb_status survey_catalog(const struct source_request *request, struct catalog *catalog,
                                 struct array *array, struct data_survey *survey, ebb_error *error)
{
    TRY(source_open(request, catalog, error));
    struct member *samples = catalog_find_samples(catalog);
    struct member *labels = catalog_find_labels(catalog, samples);
    survey->has_validation = catalog->has_validation;
    survey->is_series = catalog->is_series;
    if (!labels && !samples)
        return EBB_OK;
    TRY(catalog_take(catalog, labels ? labels : samples, array, error));
    survey->samples = catalog->part.words ? catalog->part.count : (uint64_t)array->shape.dims[0];
    if (!labels)
        return EBB_OK;
    survey->label_elements = array_sample_elements(array);
    survey->has_float_labels = dtype_is_float(array->dtype);
    survey->names = compare_names(request->recipe_model, catalog);
    if (catalog->boxes)
        return survey_boxes(catalog, survey, error);
    struct tally tally = {survey, true, NAN};
    TRY(scan(array, &catalog->part, &tally, error));
    while (survey->counts.count < catalog->classes.count)
        if (!vector_push(&survey->counts, 0))
            return fail_memory(error);
    if (!tally.has_classes)
        vector_free(&survey->counts);
    return EBB_OK;
}

ebb_status data_survey(const char *path, const struct ebb_data_options *options,
                       struct data_survey *survey, ebb_error *error)
{
    *survey = (struct data_survey){0};
    struct ebb_data_options chosen;
    struct source_request request;
    TRY(data_make_request(path, NULL, options, &chosen, &request, error));
    struct catalog catalog = {0};
    struct array array = {0};
    ceiling_set(chosen.budget_includes_host ? chosen.budget_bytes : 0);
    ebb_status status = survey_catalog(&request, &catalog, &array, survey, error);
    array_close(&array);
    catalog_close(&catalog);
    return ceiling_end(status, "reading the labels of", path, error);
}

void data_survey_free(struct data_survey *survey)
{
    vector_free(&survey->counts);
}

/* ---- Once it is open ---- */

size_t data_class_count(const ebb_data *data)
{
    const struct data_target *target = data->targets;
    return target->loss == EBB_LOSS_CROSS_ENTROPY && target->classes <= EBB_MOST_SCORED_CLASSES
               ? (size_t)target->classes
               : 0;
}

bool data_has_soft_labels(const ebb_data *data)
{
    return data->targets->output && data->targets->output->has_soft_labels;
}

bool data_has_one_label_a_sample(const ebb_data *data)
{
    const struct data_target *target = data->targets;
    return target->labels && array_sample_elements(&target->labels->array) ==
                                 (data_has_soft_labels(data) ? (uint64_t)target->classes : 1);
}

ebb_status data_count_labels(ebb_data *data, double *counts, ebb_error *error)
{
    const struct data_target *target = data->targets;
    struct span span = {data->batch.order, 0, data->batch.order.count};
    span.order.is_shuffled = false;
    uint64_t end = span.samples * array_sample_elements(&target->labels->array);
    uint64_t classes = (uint64_t)target->classes;
    for (uint64_t first = 0; first < end; first += CHUNK_ELEMENTS) {
        union {
            int64_t numbers[CHUNK_ELEMENTS];
            float probabilities[CHUNK_ELEMENTS];
        } chunk;
        size_t count = MIN(CHUNK_ELEMENTS, end - first);
        TRY(column_read(target->labels, &span, first, count, &chunk, error));
        for (size_t i = 0; i < count; i++) {
            if (data_has_soft_labels(data))
                counts[(first + i) / target->class_stride % classes] += chunk.probabilities[i];
            else if ((uint64_t)chunk.numbers[i] < classes)
                counts[chunk.numbers[i]]++;
        }
    }
    return EBB_OK;
}
