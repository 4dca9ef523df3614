#include "graph/slicing/choices.h"

#include "base/table.h"

/* A bias or a fused activation does not make it another piece. */
uint64_t piece_name(const struct node *heavy)
{
    const struct value *operands[] = {heavy->inputs[0], heavy->inputs[1], heavy->outputs[0]};
    uint64_t name = fingerprint_text(heavy->op->name, 0);
    for (size_t i = 0; i < sizeof operands / sizeof *operands; i++)
        if (operands[i])
            name = fingerprint(operands[i]->shape.dims,
                               (size_t)operands[i]->shape.rank * sizeof(int64_t), name);
    return name;
}

static size_t index_of(const struct slicing_choices *choices, uint64_t piece)
{
    size_t index = 0;
    while (index < choices->count && choices->pieces[index].piece != piece)
        index++;
    return index;
}

struct piece_choice choices_get(const struct slicing_choices *choices, uint64_t piece)
{
    size_t index = choices ? index_of(choices, piece) : 0;
    return choices && index < choices->count ? choices->pieces[index]
                                             : (struct piece_choice){piece};
}

bool choices_set(struct slicing_choices *choices, struct piece_choice choice)
{
    size_t index = index_of(choices, choice.piece);
    if (index == MAX_PIECES)
        return false;
    choices->pieces[index] = choice;
    choices->count += index == choices->count;
    return true;
}
