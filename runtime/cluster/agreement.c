/* Checks that all boards have the same release, model and data, and names one that differs. */
#include "data/binding/data.h"
#include "runtime/cluster/cluster.h"

#include <stdio.h>
#include <string.h>

/* Raise it when the commands, the messages or the partitioning pass change within a release. */
#define PROTOCOL 2

/* Ranks of different releases exchange this struct, so its layout must never change. */
struct greeting {
    char release[NAME_BYTES], host[NAME_BYTES];
};

ebb_status agree_on_release(struct ebb_cluster *cluster, ebb_error *error)
{
    struct greeting own = {0}, other;
    snprintf(own.release, sizeof own.release, "%s (protocol %d, %zu-bit)", ebb_version(), PROTOCOL,
             8 * sizeof(void *));
    memcpy(own.host, cluster->hosts[cluster->rank], NAME_BYTES);
    if (cluster->rank > 0)
        return links_send(cluster->links, rank_bit(0), &own, sizeof own, error);
    for (int rank = 1; rank < cluster->count; rank++) {
        TRY(links_receive(cluster->links, rank, &other, sizeof other, error));
        memcpy(cluster->hosts[rank], other.host, NAME_BYTES - 1);
        if (memcmp(own.release, other.release, sizeof own.release) != 0)
            return fail(error, EBB_INVALID,
                        "board %d (%s) runs ebbtrain %.*s, and board 0 runs %s. Install the same "
                        "release on every board",
                        rank, cluster->hosts[rank], NAME_BYTES, other.release, own.release);
    }
    return EBB_OK;
}

enum topic { TOPIC_MODEL, TOPIC_DATA, TOPIC_SAMPLES, TOPIC_TRAINED, TOPIC_COUNT };

static const char *const differences[TOPIC_COUNT] = {
    "another model than board 0. Copy the same model to every board, with its .data file",
    "other data than board 0. Copy the same data to every board",
    "other flags for the data than board 0, such as --seed or --val. Give every board the same",
    "other flags for fine-tuning than board 0, such as --freeze. Give every board the same",
};

static uint64_t with_number(uint64_t key, uint64_t number)
{
    return fingerprint(&number, sizeof number, key);
}

static ebb_status describe_job(struct engine *engine, uint64_t *keys, ebb_error *error)
{
    const struct ebb_cluster *cluster = team_of(engine)->cluster;
    TRY(model_key(engine->model, &engine->identity.key, error));
    keys[TOPIC_MODEL] = engine->identity.key;
    for (size_t i = 0; i < cluster->set_count; i++) {
        const ebb_data *data = cluster->sets[i];
        const struct order *order = &data->batch.order;
        const uint64_t choice[] = {data->seed, order->first, order->count, order->is_shuffled};
        struct ebb_data_info info = {.size = sizeof info};
        ebb_data_describe(data, &info);
        keys[TOPIC_DATA] = i == 0 ? info.fingerprint : keys[TOPIC_DATA];
        keys[TOPIC_SAMPLES] =
            fingerprint(choice, sizeof choice, with_number(keys[TOPIC_SAMPLES], info.fingerprint));
    }
    FOR_EACH (input, &engine->model->inputs)
        keys[TOPIC_SAMPLES] =
            fingerprint((*input)->shape.dims, (size_t)(*input)->shape.rank * sizeof(int64_t),
                        keys[TOPIC_SAMPLES]);
    struct graph graph = {0};
    ebb_status status = step_build(&engine->main_request, &graph, error);
    FOR_EACH (node, &graph.nodes)
        keys[TOPIC_TRAINED] = fingerprint_text((*node)->op->name, keys[TOPIC_TRAINED]);
    FOR_EACH (tensor, &engine->model->stored)
        keys[TOPIC_TRAINED] = with_number(keys[TOPIC_TRAINED], model_tensor_is_trained(*tensor));
    graph_free(&graph);
    return status;
}

ebb_status agree_on_job(struct engine *engine, ebb_error *error)
{
    struct ebb_cluster *cluster = team_of(engine)->cluster;
    uint64_t own[TOPIC_COUNT] = {0}, other[TOPIC_COUNT];
    /* The others wait for this byte before they measure, so that a mismatch stops all at once. */
    char verdict = 0;
    TRY(describe_job(engine, own, error));
    if (cluster->rank > 0) {
        TRY(links_send(cluster->links, rank_bit(0), own, sizeof own, error));
        return links_receive(cluster->links, 0, &verdict, sizeof verdict, error);
    }
    for (int rank = 1; rank < cluster->count; rank++) {
        TRY(links_receive(cluster->links, rank, other, sizeof other, error));
        for (int topic = 0; topic < TOPIC_COUNT; topic++)
            if (own[topic] != other[topic])
                return fail(error, EBB_INVALID, "board %d (%s) has %s", rank, cluster->hosts[rank],
                            SPELLED(differences[topic]));
    }
    return links_send(cluster->links, cluster_others(cluster), &verdict, sizeof verdict, error);
}
