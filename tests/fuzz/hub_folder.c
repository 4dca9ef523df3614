/*
 * A libFuzzer target for a model's folder: its JSON files, its safetensors and its architecture. An
 * input is config.json, preprocessor_config.json and an index, each ended by a zero byte, and then
 * the weights. With an index those are the shard "a". From the project's root:
 *
 *   mkdir corpus && for name in llama gemma3 gpt2 bert roberta vit; do
 *       (cd tests/fixtures/folders/$name; cat config.json; printf '\0\0\0'
 *        cat model.safetensors) >corpus/$name
 *   done
 *   clang -g -O1 -D_GNU_SOURCE -I. -Iinclude -fsanitize=fuzzer,address,undefined -o fuzz \
 *       tests/fuzz/hub_folder.c $(find model/architectures model/formats/hub -name '*.c') \
 *       model/formats/pretrained.c model/{build,model,payload}.c \
 *       build/libebb_{model,options,io,graph,base}_archive.a -lprotobuf-nanopb -ljansson -lm
 *   ./fuzz corpus
 */
#include "model/architectures/architecture.h"
#include "model/formats/formats.h"
#include "model/formats/hub/hub.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FOLDER "fuzz-folder"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

/* An empty part leaves the file out. */
static void put_file(const char *path, const uint8_t *bytes, size_t count)
{
    unlink(path);
    FILE *file = count ? fopen(path, "wb") : NULL;
    if (count && (!file || fwrite(bytes, 1, count, file) != count || fclose(file) != 0))
        abort();
}

static void put_folder(const uint8_t *bytes, size_t count)
{
    static const char *const texts[] = {FOLDER "/config.json", FOLDER "/preprocessor_config.json",
                                        FOLDER "/model.safetensors.index.json"};
    mkdir(FOLDER, 0777);
    size_t length = 0;
    for (int i = 0; i < 3; i++) {
        length = strnlen((const char *)bytes, count);
        put_file(texts[i], bytes, length);
        size_t taken = length + (length < count);
        bytes += taken;
        count -= taken;
    }
    put_file(FOLDER "/a", bytes, length ? count : 0);
    put_file(FOLDER "/model.safetensors", bytes, length ? 0 : count);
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
    put_folder(bytes, count);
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
