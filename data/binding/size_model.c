/* Built-in models that take their shape from the data. */
#include "data/binding/data.h"

#include "base/ceiling.h"
#include "model/architectures/zoo.h"
#include "model/formats/hub/resolve.h"

#include <string.h>

/* Floats that are whole, and below this, are taken for the numbers of classes. */
#define MAX_GUESSED_CLASSES 100

#define MAX_CLASSES (1 << 24)

static ebb_status count_outputs(const struct source_request *request, const struct catalog *catalog,
                                const struct array *labels, long long *outputs, ebb_error *error)
{
    enum ebb_loss loss = request->options->loss;
    *outputs = (long long)array_sample_elements(labels);
    if (*outputs > 1 || (loss != EBB_LOSS_AUTO && loss != EBB_LOSS_CROSS_ENTROPY))
        return EBB_OK;
    bool is_guess = loss == EBB_LOSS_AUTO && dtype_is_float(labels->dtype);
    struct value_rule rule = {0, (is_guess ? MAX_GUESSED_CLASSES : MAX_CLASSES) - 1, true};
    struct value_report report;
    TRY(array_check(labels, &rule, &report, error));
    if (catalog->classes.count)
        *outputs = (long long)catalog->classes.count;
    else if (!report.is_broken)
        *outputs = (long long)report.largest + 1;
    else if (!is_guess)
        *outputs = 0; /* any will do: opening the data names the bad label */
    return EBB_OK;
}

struct survey {
    struct catalog catalog;
    struct array samples, labels;
    struct zoo_fit fit;
};

static ebb_status survey_data(const struct source_request *request, struct survey *survey,
                              ebb_error *error)
{
    struct catalog *catalog = &survey->catalog;
    TRY(source_open(request, catalog, error));
    struct member *samples = catalog_find_samples(catalog);
    struct member *labels = catalog_find_labels(catalog, samples);
    if (samples) {
        TRY(catalog_take(catalog, samples, &survey->samples, error));
        const struct shape *shape = &survey->samples.shape;
        survey->fit.length = shape->rank == 3 ? shape->dims[1] : 1;
        survey->fit.channels =
            (long long)array_sample_elements(&survey->samples) / survey->fit.length;
    }
    if (!labels)
        return EBB_OK;
    TRY(catalog_take(catalog, labels, &survey->labels, error));
    return count_outputs(request, catalog, &survey->labels, &survey->fit.classes, error);
}

/* Prices or readings in an array of integers would else get a class for every number below them. */
static ebb_status check_classes(const char *source, const struct source_request *request,
                                const struct survey *survey, ebb_error *error)
{
    const struct array *labels = &survey->labels;
    long long classes = survey->fit.classes;
    bool is_guess = labels->read && array_sample_elements(labels) == 1 &&
                    request->options->loss == EBB_LOSS_AUTO && !request->options->targets_input &&
                    !survey->catalog.classes.count && !strstr(source, "classes=");
    if (!is_guess || classes <= MAX_GUESSED_CLASSES || classes <= labels->shape.dims[0] / 2)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s has whole numbers up to %lld, which are too many classes for %lld samples. For "
                "a regression give --loss mse, or else --loss cross-entropy",
                labels->name, classes - 1, (long long)labels->shape.dims[0]);
}

static ebb_status open_fitted(const char *source, const struct source_request *request,
                              ebb_model **model, ebb_error *error)
{
    const char *path = request->path;
    if (!zoo_fits_data(source) || !strcmp(path, SYNTHETIC_PATH))
        return ebb_model_open(source, model, error);
    struct survey survey = {0};
    ebb_status status = survey_data(request, &survey, error);
    if (status == EBB_OK)
        status = check_classes(source, request, &survey, error);
    array_close(&survey.samples);
    array_close(&survey.labels);
    catalog_close(&survey.catalog);
    TRY(status);
    char *fitted = zoo_fitted(source, &survey.fit);
    status = fitted ? ebb_model_open(fitted, model, error) : fail_memory(error);
    free(fitted);
    if (status == EBB_INVALID && survey.fit.channels > ZOO_MOST_CHANNELS)
        error_append(error,
                     ". It was fitted to %s, where a sample has %lld numbers; photos have fewer "
                     "with --image-size",
                     path, survey.fit.channels);
    return status;
}

ebb_status ebb_model_open_for_data(const char *source, const char *path,
                                   const struct ebb_data_options *options, ebb_model **model,
                                   ebb_error *error)
{
    if (!source || !model)
        return fail_null(error);
    struct ebb_data_options chosen;
    struct source_request request;
    TRY(data_make_request(path ? path : SYNTHETIC_PATH, NULL, options, &chosen, &request, error));
    char *cached = NULL;
    const struct hub_request download = {HUB_MODEL, .budget_bytes = chosen.budget_bytes,
                                         .note = chosen.notify, .context = chosen.notify_context};
    if (is_hub_name(source))
        TRY(hub_resolve(source, &download, &cached, error));
    ceiling_set(chosen.budget_includes_host ? chosen.budget_bytes : 0);
    ebb_status status = open_fitted(cached ? cached : source, &request, model, error);
    free(cached);
    /* A new head and adapters come next, and nothing watches them. */
    if (status == EBB_OK && (model_keep_hub_name(&(*model)->model, source, error) != EBB_OK ||
                             !ceiling_allows(model_bytes(&(*model)->model) / 2))) {
        ebb_model_close(*model);
        *model = NULL;
        status = fail_memory(error);
    }
    return ceiling_end(status, "opening", source, error);
}
