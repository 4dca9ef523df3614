/* Connects the caller's batch and memory to a program's ports, for the length of one call. */
#ifndef RUNTIME_TRAIN_PORTS_H
#define RUNTIME_TRAIN_PORTS_H

#include "runtime/train/detect.h"
#include "runtime/train/trainer.h"

struct ports {
    struct ebb_trainer *trainer;
    struct ebb_batch batch;
    /* The part of the batch that is running. A program that takes more sees it over and over,
     * and takes the loss of the first time alone. */
    uint64_t first_sample, samples;
    struct sequence_cut cut; /* all zeros if the batch is packed */
    bool is_packed;
    ebb_output_writer write;
    void *write_context;
    struct ebb_boxes *boxes;        /* of each sample; they then take the place of `write` */
    struct suppression suppression; /* of a prediction */
    const float *output_gradient;
    struct model_tensor *output; /* if it is predicted by name */
    double metrics[EBB_MAX_TARGETS][WEIGHTED_SUMMARY_LENGTH];
    struct step_context step;
    struct ebb_report front_cost;     /* of the whole batch so far */
    struct accumulation accumulation; /* the trainer's once this batch has been trained on */
};

/* A step_context's `transfer`, whose context is the ports. */
ebb_status ports_transfer(void *context, int port, uint64_t first, size_t count, void *elements,
                          ebb_error *error);

/* Reads the running part as the program sees it: repeated to fill it, and cut to its length. */
ebb_status ports_read(void *context, int slot, uint64_t first, size_t count, void *elements,
                      ebb_error *error);

/* The running part, as packing reads it. */
struct padded_batch ports_padded_batch(struct ports *ports);

/* Of all that the model's inputs hold for the running part. */
ebb_status ports_digest_inputs(struct ports *ports, uint64_t *digest, ebb_error *error);

/* Of one sample of the output that is predicted. */
uint64_t ports_output_elements(const struct ports *ports);

/* What the batch weighs in an update of several. */
ebb_status ports_count_labels(const struct ports *ports, double *count, ebb_error *error);

#endif
