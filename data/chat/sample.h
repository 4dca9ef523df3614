/* One chat of an open data set, as the model sees it. */
#ifndef DATA_CHAT_SAMPLE_H
#define DATA_CHAT_SAMPLE_H

#include "base/status.h"

#include <ebbtrain/data.h>

/* All zeros is an empty one. */
struct chat_sample {
    uint32_t *ids;    /* without padding */
    bool *is_trained; /* for each id */
    size_t count;
    size_t answer_first, answer_end; /* the last answer's ids, with its end-of-turn token */
    uint64_t line;                   /* where the chat starts in its file */
};

bool data_holds_chats(const ebb_data *data);

/* `position` counts the chats of the data's part, in the file's order. Free it whatever happens. */
ebb_status data_chat_sample(const ebb_data *data, uint64_t position, struct chat_sample *sample,
                            ebb_error *error);
void chat_sample_free(struct chat_sample *sample);

#endif
