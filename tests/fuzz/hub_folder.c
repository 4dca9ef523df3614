/*
 * A libFuzzer target for a model's folder: its JSON files, its safetensors and its architecture. An
 * input is config.json, preprocessor_config.json, an index, and the weights. With an index those
 * are two shards, "a" and "b".
 */
#include "files.h"
#include "model/architectures/architecture.h"
#include "model/formats/formats.h"
#include "model/formats/hub/hub.h"

#include <sys/stat.h>

#define FOLDER "fuzz-folder"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

static void put_folder(struct input input)
{
    mkdir(FOLDER, 0777);
    put_file(FOLDER "/config.json", take_part(&input));
    put_file(FOLDER "/preprocessor_config.json", take_part(&input));
    struct input index = take_part(&input), none = {0};
    put_file(FOLDER "/model.safetensors.index.json", index);
    put_safetensors(FOLDER "/a", index.count ? take_part(&input) : none);
    put_safetensors(FOLDER "/b", index.count ? input : none);
    put_safetensors(FOLDER "/model.safetensors", index.count ? none : input);
}

static void read_last_elements(const struct model *model)
{
    FOR_EACH (tensor, &model->stored) {
        uint64_t last = (uint64_t)shape_elements(&(*tensor)->shape) - 1;
        float value;
        if (payload_read(model, *tensor, 0, last, 1, DTYPE_F32, &value, NULL) != EBB_OK)
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count)
{
    put_folder((struct input){bytes, count});
    struct model model = {.source = FOLDER};
    struct pretrained pretrained = {0};
    ebb_error error = {0};
    if (hub_folder_read(FOLDER, &model, &pretrained, &error) == EBB_OK &&
        architecture_build(&pretrained, &model, &error) == EBB_OK)
        read_last_elements(&model);
    else if (error.status != EBB_INVALID || !error.message[0])
        abort();
    pretrained_free(&pretrained);
    model_free(&model);
    return 0;
}
