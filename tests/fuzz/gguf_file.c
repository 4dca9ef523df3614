/*
 * A libFuzzer target for GGUF files, as a model and as an adapter. It also walks each array, reads
 * each tensor's end and plans the way back.
 */
#include "model/formats/gguf/gguf.h"
#include "model/formats/write/writer.h"
#include "model/handle.h"
#include "weights.h"

#include <stdio.h>
#include <unistd.h>

#define BASE_MODEL "tests/fixtures/gguf_files/twin.gguf"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static bool is_accepted(ebb_status status, const ebb_error *error)
{
    if (status != EBB_OK && (status != EBB_INVALID || !error->message[0]))
        abort();
    return status == EBB_OK;
}

static void walk(const struct gguf *gguf, const struct gguf_entry *entry)
{
    struct gguf_array array;
    bool of_strings = entry->type == GGUF_STRING;
    ebb_status status = gguf_array_open(gguf, entry->key, of_strings, &array, NULL);
    for (uint64_t i = 0; i < array.count && status == EBB_OK; i++)
        status = of_strings ? gguf_array_next_text(&array, &(const char *){0}, &(size_t){0}, NULL)
                            : gguf_array_next_number(&array, &(double){0}, NULL);
    gguf_array_close(&array);
}

static void exercise(const struct model *model)
{
    read_last_elements(model);
    struct model_writer writer = {model};
    writer.destinations =
        region_alloc(&writer.region, model->tensors.count, sizeof *writer.destinations);
    (model->lora_scale != 0 ? gguf_adapter_plan : gguf_model_plan)(&writer, "out.gguf", NULL);
    vector_free(&writer.pieces);
    region_free(&writer.region);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    const char *path = "fuzz-input.gguf";
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file) != 0)
        abort();
    struct gguf gguf;
    ebb_error error = {0};
    bool is_open = is_accepted(gguf_open(path, &gguf, &error), &error);
    if (is_open)
        FOR_EACH (entry, &gguf.entries)
            walk(&gguf, entry);
    bool is_adapter = is_open && gguf_find(&gguf, "adapter.type");
    gguf_close(&gguf);

    ebb_model *model = NULL;
    ebb_status status = ebb_model_open(is_adapter ? BASE_MODEL : path, &model, &error);
    if (is_adapter)
        status = ebb_model_load_adapter(model, path, &error);
    if (is_accepted(status, &error))
        exercise(&model->model);
    ebb_model_close(model);
    unlink(path);
    return 0;
}
