/*
 * Plans the two kinds of GGUF file that llama.cpp loads: an adapter, and a whole model. The model's
 * keeps the metadata and the order of the file that it came from. A tensor that training changes
 * becomes float32 there: a fine-tune moves a weight by less than a step of its quantized type, and
 * often by less than one of float16, so rounding it again would take much of that back.
 */
#include "model/formats/gguf/gguf.h"

#include "model/formats/gguf/types.h"
#include "model/formats/onnx/wire.h"
#include "model/formats/write/widen.h"
#include "model/metadata.h"
#include "model/payload.h"

#include <stdio.h>

#define COUNTS_BYTES 24 /* the magic, the version, and the numbers of tensors and of keys */
#define FILE_TYPE_KEY "general.file_type"
#define FILE_TYPE_F32 0

/* The header is the counts, then the entries that are copied, and then `bytes`. */
struct header {
    struct model_writer *writer;
    uint64_t alignment;
    uint64_t copied_bytes, entry_count, tensor_count;
    uint64_t data_bytes; /* of the tensors so far */
    VECTOR(uint8_t) bytes;
    bool lacks_memory;
};

static void put_bytes(struct header *header, const void *bytes, size_t count)
{
    header->lacks_memory |= !vector_reserve(&header->bytes, header->bytes.count + count);
    if (header->lacks_memory || count == 0)
        return;
    memcpy(header->bytes.items + header->bytes.count, bytes, count);
    header->bytes.count += count;
}

static void put_unsigned(struct header *header, uint64_t value, size_t bytes)
{
    put_bytes(header, &value, bytes);
}

static void put_string(struct header *header, const char *text)
{
    put_unsigned(header, strlen(text), 8);
    put_bytes(header, text, strlen(text));
}

static void put_key(struct header *header, const char *key, enum gguf_type type)
{
    put_string(header, key);
    put_unsigned(header, type, 4);
    header->entry_count++;
}

static void put_text_entry(struct header *header, const char *key, const char *text)
{
    put_key(header, key, GGUF_STRING);
    put_string(header, text);
}

static void put_own_metadata(struct header *header)
{
    FOR_EACH (entry, &header->writer->model->metadata)
        if (is_own_metadata_key(entry->key))
            put_text_entry(header, entry->key, entry->value);
}

/* Returns where its elements go, counted from the first tensor's. */
static uint64_t put_tensor(struct header *header, const char *name, enum dtype dtype,
                           const struct shape *shape)
{
    uint64_t offset = header->data_bytes;
    put_string(header, name);
    put_unsigned(header, (uint64_t)shape->rank, 4);
    for (int axis = shape->rank; axis-- > 0;)
        put_unsigned(header, (uint64_t)shape->dims[axis], 8);
    put_unsigned(header, gguf_type_number(dtype), 4);
    put_unsigned(header, offset, 8);
    header->tensor_count++;
    header->data_bytes +=
        round_up(dtype_span_bytes(dtype, (uint64_t)shape_elements(shape)), header->alignment);
    return offset;
}

static void put_wanted(struct header *header, const char *name, const struct model_tensor *tensor)
{
    uint64_t offset =
        put_tensor(header, name, widened_dtype(header->writer, tensor), &tensor->shape);
    header->writer->destinations[tensor->index] = (struct destination){true, MAIN_FILE, offset};
}

/* The pieces from `first_tensor_piece` on are tensors, whose offsets move with the wanted ones. */
static ebb_status finish(struct header *header, const char *path, size_t first_tensor_piece,
                         ebb_error *error)
{
    struct model_writer *writer = header->writer;
    struct piece rest = {MAIN_FILE, COUNTS_BYTES + header->copied_bytes, header->bytes.count};
    uint64_t data_offset = round_up(rest.offset + rest.bytes, header->alignment);
    for (size_t i = first_tensor_piece; i < writer->pieces.count; i++)
        writer->pieces.items[i].offset += data_offset;
    FOR_EACH (tensor, &writer->model->stored)
        writer->destinations[(*tensor)->index].offset += data_offset;

    put_bytes(header, GGUF_MAGIC, 4);
    put_unsigned(header, GGUF_VERSION, 4);
    put_unsigned(header, header->tensor_count, 8);
    put_unsigned(header, header->entry_count, 8);
    const char *bytes = header->lacks_memory ? NULL
                                             : region_copy(&writer->region, header->bytes.items,
                                                           header->bytes.count);
    rest.memory = bytes;
    if (!bytes || !vector_push(&writer->pieces, rest))
        return fail_memory(error);
    writer->files[MAIN_FILE] = (struct planned_file){path, data_offset + header->data_bytes,
                                                     .header = bytes + rest.bytes, COUNTS_BYTES};
    return EBB_OK;
}

/* ---- An adapter ---- */

static ebb_status check_adapter(const struct model *model, struct weight_layout *layout,
                                ebb_error *error)
{
    TRY(weight_layout_of(model, layout, error));
    if (!layout->family) {
        error_set(error, EBB_INVALID,
                  "a GGUF adapter needs a model from a GGUF file or a Hugging Face folder, of one "
                  "of the architectures");
        gguf_list_families(error);
        error_append(error, ". For %s, give --adapter-out a folder", model->source);
        return EBB_INVALID;
    }
    const struct model_tensor *left_out = gguf_adapter_leaves_out(model, layout->family);
    if (left_out)
        return fail(error, EBB_INVALID,
                    "llama.cpp takes only LoRA's matrices from an adapter, so it would run without "
                    "'%s' as it is here. Train the adapters alone, or save the whole model with "
                    "--out, or give --adapter-out a folder",
                    model_torch_name(left_out));
    return EBB_OK;
}

static void put_pair(struct header *header, const struct gguf_family *family,
                     const struct model_tensor *weight)
{
    struct tensor_name base = gguf_name_from_hub(family, model_torch_name(weight));
    char name[sizeof base.text + sizeof ".lora_a"];
    snprintf(name, sizeof name, "%s.lora_a", base.text);
    put_wanted(header, name, weight->lora_a);
    snprintf(name, sizeof name, "%s.lora_b", base.text);
    put_wanted(header, name, weight->lora_b);
}

ebb_status gguf_adapter_plan(struct model_writer *writer, const char *path, ebb_error *error)
{
    const struct model *model = writer->model;
    struct weight_layout layout;
    TRY(check_adapter(model, &layout, error));
    float alpha = 0; /* llama.cpp divides it by the rank */
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->lora_a)
            alpha = model->lora_scale * (float)(*tensor)->lora_a->shape.dims[0];

    struct header header = {writer, GGUF_DEFAULT_ALIGNMENT};
    put_text_entry(&header, "general.architecture", layout.family->architecture);
    put_text_entry(&header, "general.type", "adapter");
    put_text_entry(&header, "adapter.type", "lora");
    put_key(&header, "adapter.lora.alpha", GGUF_F32);
    put_bytes(&header, &alpha, sizeof alpha);
    char key[64]; /* which lets a model that has no configuration undo the order of rows */
    snprintf(key, sizeof key, "%s.attention.key_length", layout.family->architecture);
    put_key(&header, key, GGUF_U32);
    put_unsigned(&header, (uint64_t)layout.head_size, 4);
    put_own_metadata(&header);
    FOR_EACH (tensor, &model->stored)
        if ((*tensor)->lora_a)
            put_pair(&header, layout.family, *tensor);
    ebb_status status = finish(&header, path, 0, error);
    vector_free(&header.bytes);
    return status == EBB_OK ? writer_choose_layout(writer, true, error) : status;
}

/* ---- A whole model ---- */

static void copy(struct header *header, uint64_t offset, uint64_t source_offset, uint64_t bytes)
{
    struct model_writer *writer = header->writer;
    struct piece piece = {MAIN_FILE,    offset, bytes, NULL, model_file_view(writer->model, 0),
                          source_offset};
    header->lacks_memory |= !vector_push(&writer->pieces, piece);
}

static bool becomes_mostly_float32(const struct model_writer *writer)
{
    int64_t balance = 0;
    FOR_EACH (tensor, &writer->model->stored)
        if ((*tensor)->role == ROLE_PARAMETER && !(*tensor)->is_adapter)
            balance += (widened_dtype(writer, *tensor) == DTYPE_F32 ? 1 : -1) *
                       shape_elements(&(*tensor)->shape);
    return balance > 0;
}

static void list_entries(struct header *header, const struct gguf *source)
{
    bool changes_type = becomes_mostly_float32(header->writer);
    FOR_EACH (entry, &source->entries) {
        if (changes_type && strcmp(entry->key, FILE_TYPE_KEY) == 0) {
            put_key(header, FILE_TYPE_KEY, GGUF_U32);
            put_unsigned(header, FILE_TYPE_F32, 4);
        } else if (!is_own_metadata_key(entry->key)) {
            copy(header, COUNTS_BYTES + header->copied_bytes, entry->start,
                 entry->end - entry->start);
            header->copied_bytes += entry->end - entry->start;
            header->entry_count++;
        }
    }
    put_own_metadata(header);
}

static void list_tensors(struct header *header, const struct gguf *source,
                         const struct gguf_family *family)
{
    FOR_EACH (original, &source->tensors) {
        const struct model_tensor *tensor =
            model_find(header->writer->model, gguf_name_to_hub(family, original->name).text);
        enum dtype dtype = gguf_dtype(original->type);
        if (tensor && tensor->role == ROLE_PARAMETER)
            put_wanted(header, original->name, tensor);
        else
            copy(header, put_tensor(header, original->name, dtype, &original->shape),
                 original->offset,
                 dtype_span_bytes(dtype, (uint64_t)shape_elements(&original->shape)));
    }
}

static ebb_status check_nothing_lost(const struct model_writer *writer, ebb_error *error)
{
    FOR_EACH (item, &writer->model->stored) {
        const struct model_tensor *tensor = *item;
        bool is_lost = !writer->destinations[tensor->index].is_wanted && !tensor->is_adapter &&
                       is_changed_by_training(tensor);
        if (is_lost || tensor->is_new_head)
            return fail(error, EBB_INVALID,
                        "llama.cpp has no place for '%s'%s: save the model as .onnx",
                        model_torch_name(tensor), tensor->is_new_head ? ", the new head" : "");
    }
    return EBB_OK;
}

static ebb_status plan_model(struct model_writer *writer, const char *path,
                             const struct gguf *source, ebb_error *error)
{
    struct weight_layout layout;
    TRY(weight_layout_of(writer->model, &layout, error));
    TRY(gguf_check_tensors(source, error));
    if (!layout.family)
        return fail(error, EBB_INVALID, "%s has lost its metadata %s", writer->model->source,
                    GGUF_LAYOUT_KEY);
    struct header header = {writer, source->alignment};
    list_entries(&header, source);
    size_t entry_pieces = writer->pieces.count;
    list_tensors(&header, source, layout.family);
    ebb_status status = finish(&header, path, entry_pieces, error);
    vector_free(&header.bytes);
    return status == EBB_OK ? check_nothing_lost(writer, error) : status;
}

ebb_status gguf_model_plan(struct model_writer *writer, const char *path, ebb_error *error)
{
    const struct model *model = writer->model;
    if (model->origin != ORIGIN_GGUF)
        return fail(error, EBB_INVALID,
                    "cannot save %s as %s: only a model from a GGUF file has the metadata and the "
                    "tokenizer for one. Train the model's GGUF file, or save what llama.cpp adds "
                    "to that with --lora and --adapter-out FILE.gguf",
                    model->source, path);
    writer->keeps_blocks = true;
    struct gguf source;
    ebb_status status = gguf_open_in_model(model, 0, &source, error);
    if (status == EBB_OK)
        status = plan_model(writer, path, &source, error);
    gguf_close(&source);
    return status;
}
