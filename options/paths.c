#include "options/paths.h"

#include "base/identity.h"
#include "base/output.h"
#include "base/sizes.h"
#include "options/ranges.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool is_hub_name(const char *source)
{
    return source && strncmp(source, HUB_PREFIX, strlen(HUB_PREFIX)) == 0;
}

bool has_suffix(const char *path, const char *suffix)
{
    size_t length = strlen(path), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
}

bool names_model_folder(const char *path)
{
    struct stat about;
    return has_suffix(path, "/") || (check_model_format(path, NULL) != EBB_OK &&
                                     stat(path, &about) == 0 && S_ISDIR(about.st_mode));
}

struct path_text {
    char text[PATH_MAX];
};

/* The path of `name` in the folder of `file`. */
static struct path_text beside(const char *file, const char *name)
{
    struct path_text path;
    snprintf(path.text, sizeof path.text, "%.*s%s", (int)(basename(file) - file), file, name);
    return path;
}

static bool both_lead_to_one(const char *a, const char *b)
{
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && is_same_inode(&first, &second);
}

static struct path_text without_closing_slashes(const char *text)
{
    struct path_text path;
    size_t length = strlen(text);
    while (length > 1 && text[length - 1] == '/')
        length--;
    snprintf(path.text, sizeof path.text, "%.*s", (int)length, text);
    return path;
}

bool same_file(const char *a, const char *b)
{
    if (!a || !b)
        return false;
    const struct path_text first = without_closing_slashes(a), second = without_closing_slashes(b);
    a = first.text;
    b = second.text;
    return strcmp(a, b) == 0 || both_lead_to_one(a, b) ||
           (strcmp(basename(a), basename(b)) == 0 &&
            both_lead_to_one(beside(a, ".").text, beside(b, ".").text));
}

/* Whether it is an existing file of a kind that data comes in, anywhere below that folder. */
static bool is_data_in(const char *folder, const char *path)
{
    static const char *const kinds[] = {".npy", ".npz", ".gz",  ".csv",  ".tsv",
                                        ".txt", ".png", ".jpg", ".jpeg", ".jsonl"};
    const char *suffix = strrchr(path, '.');
    bool is_data = false;
    for (size_t i = 0; suffix && i < COUNT_OF(kinds); i++)
        is_data |= strcasecmp(suffix, kinds[i]) == 0;
    char outer[PATH_MAX], inner[PATH_MAX];
    struct stat about;
    if (!is_data || !folder || stat(path, &about) || !realpath(folder, outer) ||
        !realpath(beside(path, ".").text, inner))
        return false;
    size_t length = strlen(outer);
    return strncmp(inner, outer, length) == 0 && (inner[length] == '/' || !inner[length]);
}

static bool is_input_but_model(const struct arguments *arguments, const char *path)
{
    const char *inputs[] = {arguments->data,         arguments->val,       arguments->plan,
                            arguments->profile,      arguments->tokenizer, arguments->boards,
                            arguments->write_ledger, arguments->adapter};
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        if (same_file(inputs[i], path))
            return true;
    return false;
}

/* Whether it is an existing file of a kind that a downloaded model has, in that model's folder. */
static bool is_in_model_folder(const char *model, const char *path)
{
    const char *suffix = path ? strrchr(path, '.') : NULL;
    return model && suffix && (!strcmp(suffix, ".json") || !strcmp(suffix, ".safetensors")) &&
           access(path, F_OK) == 0 && both_lead_to_one(model, beside(path, ".").text);
}

bool is_input(const struct arguments *arguments, const char *path)
{
    return same_file(arguments->model, path) || is_in_model_folder(arguments->model, path) ||
           is_input_but_model(arguments, path);
}

static int count_outputs(const struct arguments *arguments, const char *path)
{
    return same_file(arguments->out, path) + same_file(arguments->trace, path) +
           same_file(arguments->html, path) + same_file(arguments->scores, path);
}

static ebb_status fail_shared(const char *flag, const char *path, ebb_error *error)
{
    return fail(error, EBB_INVALID, "%s %s: that file has another use here; give it its own",
                SPELLED(flag), path);
}

ebb_status check_own_file(const struct arguments *arguments, const char *flag, const char *path,
                          ebb_error *error)
{
    if (!path)
        return EBB_OK;
    if (is_input(arguments, path) || count_outputs(arguments, path) > 1)
        return fail_shared(flag, path, error);
    if (is_data_in(arguments->data, path) || is_data_in(arguments->val, path))
        return fail(error, EBB_INVALID,
                    "%s %s would replace a file in the data's folder: choose a place outside it",
                    SPELLED(flag), path);
    return output_check(path, error);
}

ebb_status check_result_paths(const struct arguments *arguments, ebb_error *error)
{
    if (is_input_but_model(arguments, arguments->out))
        return fail_shared("--out", arguments->out, error);
    const char *adapter = arguments->adapter_out;
    if (adapter && has_suffix(adapter, ".gguf"))
        return is_input(arguments, adapter) || count_outputs(arguments, adapter)
                   ? fail_shared("--adapter-out", adapter, error)
                   : EBB_OK;
    /* transformers would load the adapter on top of the weights that it is merged into. */
    if (same_file(adapter, arguments->out) || same_file(adapter, arguments->model))
        return fail(error, EBB_INVALID,
                    "--adapter-out %s is the folder of a whole model: give the adapter its own",
                    adapter);
    static const char *const names[] = {"adapter_config.json", "adapter_model.safetensors"};
    for (size_t i = 0; arguments->adapter_out && i < COUNT_OF(names); i++) {
        struct path_text path;
        snprintf(path.text, sizeof path.text, "%s/%s", arguments->adapter_out, names[i]);
        if (is_input(arguments, path.text) || count_outputs(arguments, path.text))
            return fail_shared("--adapter-out writes", path.text, error);
    }
    return EBB_OK;
}

ebb_status check_model_file(const struct arguments *arguments, const char *name, ebb_error *error)
{
    struct path_text path = beside(arguments->model, name);
    if (count_outputs(arguments, path.text))
        return fail(error, EBB_INVALID,
                    "cannot write %s: it holds the weights of %s. Choose another name", path.text,
                    arguments->model);
    return EBB_OK;
}

static bool same_name(const char *a, const char *b)
{
    return a && b && strcmp(a, b) == 0;
}

ebb_status check_output_names(const struct arguments *arguments, ebb_error *error)
{
    if (same_name(arguments->trace, arguments->html) || same_name(arguments->trace, arguments->out))
        return fail_shared("--trace", arguments->trace, error);
    return same_name(arguments->html, arguments->out)
               ? fail_shared("--html", arguments->html, error)
               : EBB_OK;
}
