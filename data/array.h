/* An array whose axis 0 counts samples, read a piece at a time from a file or made up on demand. */
#ifndef DATA_ARRAY_H
#define DATA_ARRAY_H

#include "data/seal.h"
#include "graph/tensor.h"

/* Reading through so much is quicker than keeping the outcome in the cache. */
#define QUICK_PASS_BYTES (UINT64_C(16) << 20)

typedef void (*file_advice)(const struct file *file, uint64_t offset, uint64_t bytes);

/* The samples from `sample` on lie `elements` further than their stride says. */
struct array_shift {
    uint64_t sample;
    int64_t elements;
};

/* All zeros is a closed array. */
struct array {
    const char *name; /* for messages; not owned */
    enum dtype dtype;
    struct shape shape;

    /* Elements [first, first + count) of the whole array, in row-major order, as `dtype`. */
    ebb_status (*read)(const struct array *array, uint64_t first, size_t count, enum dtype dtype,
                       void *elements, ebb_error *error);

    /* Passes on the bytes of storage that hold those elements. NULL in a generated array. */
    void (*advise)(const struct array *array, uint64_t first, uint64_t count, file_advice advice);

    uint64_t fingerprint; /* of its elements; 0 until known */

    /* A source's own, for its `read` and `advise`. Closing the array calls `release`, if set. */
    void *context;
    void (*release)(void *context);
    uint64_t draw; /* keys any randomness in `read`. It follows the seed and the epoch */

    /* A stored array. */
    struct file file;
    uint64_t offset;
    uint64_t sample_stride; /* elements from the start of a sample to the next; 0 if end to end */
    const struct array_shift *shifts; /* by sample, and they keep the samples in order; not owned */
    size_t shift_count;
    bool is_big_endian, is_column_major;
    uint64_t stamp; /* of the file that it comes from, when that was opened; see seal_stamp() */
    bool is_copy;   /* `file` is a scratch file, and no longer that one */
    struct {
        bool is_known;
        uint32_t value;
        uint64_t header_bytes; /* it covers these too, which lie before `offset` */
    } crc;                     /* that its container gives, for array_verify() */

    const void *borrowed; /* the elements of one in the caller's memory, which may be copied */

    /* A generated one. Its integers take `period` different values. */
    uint64_t key;
    int64_t period;
};

static inline uint64_t array_sample_elements(const struct array *array)
{
    return (uint64_t)shape_product(&array->shape, 1, array->shape.rank);
}

static inline uint64_t array_bytes(const struct array *array)
{
    return (uint64_t)shape_elements(&array->shape) * dtype_bytes(array->dtype);
}

/* The stored array at `offset` of a file, which it may outlive. */
ebb_status array_of_file(const struct file *file, uint64_t offset, enum dtype dtype,
                         const struct shape *shape, struct array *array, ebb_error *error);

/*
 * Gives a stored array of one dimension the shape `shape`, with sample i starting at its element
 * `first` + i * `stride`. Samples may overlap or leave gaps. The caller has checked that they fit.
 */
void array_cut_windows(struct array *array, uint64_t first, uint64_t stride,
                       const struct shape *shape);

struct array_sums {
    uint64_t fingerprint; /* of its elements */
    uint64_t digest;      /* of the bytes that store them */
};

/* Reads through an array that lies end to end in a file, and refuses one that fails its CRC. */
ebb_status array_verify(const struct array *array, struct array_sums *sums, ebb_error *error);

/* As its `read`, in a pass from start to end, which leaves little of it in the page cache. */
ebb_status array_read_in_pass(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error);

/* Leaves none of it in the page cache. */
void array_close(struct array *array);

/* What array_check accepts. */
struct value_rule {
    double least, most;
    bool is_whole;
    double exempt; /* passes too */
};

struct value_report {
    bool is_broken;
    uint64_t sample; /* where the rule is first broken, and by what */
    double value;
    double largest; /* if it is not */
};

/* Reads through a stored array. Breaking the rule is for the caller to put into words. */
ebb_status array_check(const struct array *array, const struct value_rule *rule,
                       struct value_report *report, ebb_error *error);

/* Generated arrays. Each element depends on the key and its index alone. */
struct array array_of_noise(uint64_t key);                   /* mean 0 and deviation 1 */
struct array array_of_integers(uint64_t key, int64_t bound); /* uniform in [0, bound) */
struct array array_of_value(int64_t value);
struct array array_of_positions(int64_t length); /* 0 to length - 1, over and over */

#endif
