#include "model/formats/onnx/foreign.h"

#include "base/sizes.h"

#include <string.h>
#include <sys/stat.h>

#define EXPORT_IT "Load it in PyTorch and write it with torch.onnx.export()"
#define NAME_THE_FOLDER "Name the folder that holds it and its config.json"

static const struct {
    size_t offset;
    const char *magic, *likeness;
} formats[] = {
    {0, "PK\3\4", "it is a zip archive, as torch.save() writes. " EXPORT_IT},
    {0, "\x80\2", "it is a Python pickle, as older PyTorch writes. " EXPORT_IT},
    {0, "\x80\3", "it is a Python pickle. " EXPORT_IT},
    {0, "\x80\4", "it is a Python pickle. " EXPORT_IT},
    {0, "\x80\5", "it is a Python pickle. " EXPORT_IT},
    {8, "{\"", "it is a safetensors file, which has weights and no graph. " NAME_THE_FOLDER},
    {0, "version https://git-lfs", "it is a Git LFS pointer. Run 'git lfs pull' to get the model"},
    {0, "<", "it is HTML, as a failed download leaves. Fetch the raw file"},
    {0, "\n<", "it is HTML, as a failed download leaves. Fetch the raw file"},
    {0, "{", "it is JSON. Name the .onnx file, or the folder that holds config.json"},
    {0, "\x1f\x8b", "it is compressed with gzip. Unpack it first"},
    {0, "\x89HDF", "it is an HDF5 file, as Keras writes. Convert it to ONNX"},
    {0, "\x93NUMPY", "it is a NumPy array. The model comes first, and then the data"},
    {4, "TFL3", "it is a TensorFlow Lite model. Convert it to ONNX"},
    {4, "ORTM", "it is in ONNX Runtime's own format. Name the .onnx file that it was made from"},
};

ebb_status foreign_check_path(const char *path, ebb_error *error)
{
    struct stat about;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode))
        return fail(error, EBB_INVALID,
                    "%s is a folder: name the .onnx file in it, or export the model to one", path);
    return EBB_OK;
}

const char *foreign_likeness(const struct file *file)
{
    char head[32] = {0};
    if (file->bytes == 0)
        return "the file is empty";
    if (file_read(file, 0, head, MIN(sizeof head, file->bytes), NULL) != EBB_OK)
        return NULL;
    file_drop_cache(file, 0, sizeof head);
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (memcmp(head + formats[i].offset, formats[i].magic, strlen(formats[i].magic)) == 0)
            return formats[i].likeness;
    bool starts_with_ir_version = head[0] == 8;
    return starts_with_ir_version ? NULL : "its format is unknown";
}
