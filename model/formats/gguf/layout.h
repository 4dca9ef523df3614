/*
 * How a decoder's tensors differ between Hugging Face and GGUF: in their names, in the order of
 * Llama's rows of Q and K, and in the 1 that Gemma adds to its norms. A model keeps the layout of
 * the file that it came from, under Hugging Face's names, and is rearranged only on the way to or
 * from a file of the other kind.
 */
#ifndef MODEL_FORMATS_GGUF_LAYOUT_H
#define MODEL_FORMATS_GGUF_LAYOUT_H

#include "model/formats/gguf/container.h"
#include "model/model.h"

/* Metadata that marks weights in GGUF's layout, so that a model saved as ONNX still knows it. */
#define GGUF_LAYOUT_KEY "ebbtrain.gguf_layout.v1"

struct gguf_family {
    const char *architecture; /* in GGUF */
    const char *model_type, *class_name;
    bool rotary_interleaved;
    bool norms_include_one;
    bool has_output_norms; /* on each branch, before it joins the residual */
    bool may_have_vision;  /* in the same file, as Ollama has it. Text does not pass through it */
};

/* NULL if there is none. */
const struct gguf_family *gguf_family_named(const char *architecture);

/* Adds their names to the message. */
void gguf_list_families(ebb_error *error);

/* It is "" for a name that the other side does not have. */
struct tensor_name {
    char text[GGUF_MAX_NAME_BYTES + 64];
};

struct tensor_name gguf_name_to_hub(const struct gguf_family *family, const char *name);
struct tensor_name gguf_name_from_hub(const struct gguf_family *family, const char *name);

/* For a tensor's name, or a key after the architecture's name: the vision tower or its projector.
 */
bool gguf_is_of_vision(const char *name);

struct weight_layout {
    const struct gguf_family *family; /* NULL if the model is not known to be of one */
    int64_t head_size;
    bool is_gguf;
};

ebb_status weight_layout_of(const struct model *model, struct weight_layout *layout,
                            ebb_error *error);

/* Sets GGUF_LAYOUT_KEY. False if memory ran out. */
bool weight_layout_mark(struct model *model, const struct gguf_family *family, int64_t head_size);

/* The first weight that llama.cpp, given a GGUF adapter, would not have as it is here; or NULL. */
const struct model_tensor *gguf_adapter_leaves_out(const struct model *model,
                                                   const struct gguf_family *family);

/* What takes a tensor to the other layout. All zeros leaves it as it is. */
struct rearrangement {
    int64_t head_rows; /* the rows change places in groups of so many; or 0 */
    bool interleaves;
    float addend;
    const uint32_t *rows; /* where each row of the only group goes, if no rule tells that */
};

/* For a weight, a bias or a LoRA matrix, by Hugging Face's name. */
struct rearrangement rearrangement_of(const struct weight_layout *layout, const char *name,
                                      bool to_gguf);

static inline bool rearrangement_is_none(const struct rearrangement *how)
{
    return how->head_rows == 0 && how->addend == 0;
}

/* Refuses a tensor that is not whole heads. */
ebb_status rearrangement_check(const struct rearrangement *how, const struct model_tensor *tensor,
                               ebb_error *error);

/* Where that row goes. */
static inline uint64_t rearranged_row(const struct rearrangement *how, uint64_t row)
{
    if (how->head_rows == 0)
        return row;
    if (how->rows)
        return how->rows[row];
    uint64_t half = (uint64_t)how->head_rows / 2, within = row % (2 * half);
    return row - within +
           (how->interleaves ? within % half * 2 + within / half : within % 2 * half + within / 2);
}

#endif
