/* A libFuzzer target for the ONNX reader. It reads each tensor's end and plans the way back too. */
#include "model/formats/onnx/onnx.h"
#include "model/formats/write/writer.h"
#include "model/layers.h"
#include "weights.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static void exercise(const struct model *model)
{
    read_last_elements(model);
    find_head(model, &(struct head){0});
    struct model_writer writer = {model};
    writer.destinations =
        region_alloc(&writer.region, model->tensors.count, sizeof *writer.destinations);
    onnx_plan(&writer, "out.onnx", 4096, NULL);
    weights_plan(&writer, MAIN_FILE, "out.safetensors", NULL, NULL);
    region_free(&writer.region);
}

/* The model is alone in a folder of its own, which is all that its external data can name. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    const char *path = "fuzz-input/model.onnx";
    mkdir("fuzz-input", 0777);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(bytes, 1, count, file) != count || fclose(file) != 0)
        abort();
    struct model model = {.source = path};
    ebb_error error = {0};
    if (onnx_import(path, &model, &error) == EBB_OK)
        exercise(&model);
    else if (error.status != EBB_INVALID || !error.message[0])
        abort();
    model_free(&model);
    unlink(path);
    return 0;
}
