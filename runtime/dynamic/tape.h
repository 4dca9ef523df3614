/*
 * The values that cross between a step's segments, and their gradients: a stretch of bytes that
 * grows through the step. What does not fit its RAM goes to the page file, a block at a time.
 */
#ifndef RUNTIME_DYNAMIC_TAPE_H
#define RUNTIME_DYNAMIC_TAPE_H

#include "base/sizes.h"
#include "base/vector.h"
#include "runtime/engine/board/arena.h"
#include "runtime/engine/board/board.h"

#define TAPE_BLOCK_BYTES (64 * KIB)

/* All zeros is a closed one. */
struct tape {
    struct board *board;
    struct arena arena; /* block b is in frame b modulo their number, or in the file */
    struct tape_frame {
        uint64_t block;
        bool is_dirty;
    } * frames;
    VECTOR(struct tape_block {
        uint64_t checksum;
        bool is_in_file;
    })
    blocks;
    uint64_t used_bytes;
    uint64_t file_offset, file_bytes;
    struct ebb_report traffic; /* since it was rewound */
};

/* `bytes` is a whole number of blocks. Its part of the page file starts at `file_offset`. */
ebb_status tape_open(struct tape *tape, struct board *board, uint64_t bytes, ebb_error *error);
void tape_close(struct tape *tape);
void tape_rewind(struct tape *tape);

/* Gives the offset of `bytes` more. It may enlarge `file_bytes`. */
ebb_status tape_extend(struct tape *tape, uint64_t bytes, uint64_t *offset, ebb_error *error);

/* TAPE_ADD is of floats. TAPE_CLEAR takes no `elements`. */
enum tape_access { TAPE_READ, TAPE_WRITE, TAPE_ADD, TAPE_CLEAR };
ebb_status tape_access(struct tape *tape, enum tape_access access, uint64_t offset, uint64_t bytes,
                       void *elements, ebb_error *error);

#endif
