#include "runtime/fit/folder/labels.h"

#include "base/output.h"
#include "runtime/fit/folder/confusion.h"

#include <inttypes.h>
#include <string.h>

uint64_t labels_count(const struct setup *setup)
{
    int axis = setup->forecast.class_axis;
    bool has_classes = setup->options.loss == EBB_LOSS_CROSS_ENTROPY && axis >= 0;
    uint64_t classes = has_classes ? (uint64_t)setup->forecast.output_dims[axis] : 0;
    bool is_vocabulary = setup->forecast.output_rank == 2 && classes > MOST_CONFUSED_CLASSES;
    return is_vocabulary ? 0 : classes;
}

struct label labels_name(const struct setup *setup, uint64_t label)
{
    char number[24];
    snprintf(number, sizeof number, "%" PRIu64, label);
    const char *name = ebb_data_class_name(setup->data, label);
    return label_of(name ? name : number);
}

/* A name stays as it is, but for what would break its line. */
static void print_names(FILE *stream, const struct setup *setup)
{
    for (uint64_t label = 0;; label++) {
        const char *name = ebb_data_class_name(setup->data, label);
        if (!name && label >= labels_count(setup))
            return;
        if (!name)
            fprintf(stream, "%" PRIu64, label);
        for (; name && *name; name++)
            fputc((unsigned char)*name < ' ' ? '?' : *name, stream);
        fputc('\n', stream);
    }
}

ebb_status labels_write(const struct setup *setup, const char *path, ebb_error *error)
{
    if (!ebb_data_class_name(setup->data, 0) && labels_count(setup) == 0)
        return EBB_OK;
    struct output file;
    ebb_status status = output_open_stream(path, &file, error);
    if (status == EBB_OK) {
        print_names(file.stream, setup);
        status = output_commit(&file, error);
    }
    output_close(&file);
    return status;
}
