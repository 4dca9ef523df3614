/* A libFuzzer target for PEFT's folders. An input is adapter_config.json, and then the weights. */
#include "files.h"
#include "model/handle.h"
#include "model/payload.h"

#include <sys/stat.h>

#define BASE_MODEL "tests/fixtures/gguf_files/twin.gguf"
#define FOLDER "fuzz-adapter"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static void read_last_elements(const struct model *model)
{
    FOR_EACH (tensor, &model->stored) {
        int64_t elements = shape_elements(&(*tensor)->shape);
        if (elements > 0 && payload_read(model, *tensor, 0, (uint64_t)elements - 1, 1, DTYPE_F32,
                                         &(float){0}, NULL))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    struct input input = {bytes, count};
    mkdir(FOLDER, 0777);
    put_file(FOLDER "/adapter_config.json", take_part(&input));
    put_safetensors(FOLDER "/adapter_model.safetensors", input);
    ebb_model *model;
    ebb_error error = {0};
    if (ebb_model_open(BASE_MODEL, &model, &error) != EBB_OK)
        abort();
    if (ebb_model_load_adapter(model, FOLDER, &error) == EBB_OK)
        read_last_elements(&model->model);
    else if (error.status != EBB_INVALID || !error.message[0])
        abort();
    ebb_model_close(model);
    return 0;
}
