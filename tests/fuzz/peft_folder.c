/* A libFuzzer target for PEFT's folders. An input is adapter_config.json, and then the weights. */
#include "files.h"
#include "model/handle.h"
#include "weights.h"

#include <sys/stat.h>

#define BASE_MODEL "tests/fixtures/gguf_files/twin.gguf"
#define FOLDER "fuzz-adapter"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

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
