/* A program that starts MPI itself, and uses a cluster in the way that its argument names. */
#include <ebbtrain/cluster.h>
#include <ebbtrain/ebbtrain.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BATCH 8
#define LARGE_BYTES 32768

static const struct ebb_cluster_options cluster_options = {sizeof cluster_options, 2, "data"};
static ebb_error error;
static _Atomic bool stalls;
static const char *other_output; /* a second output to give the model, and to predict */

static void require(bool holds)
{
    if (holds)
        return;
    fprintf(stderr, "mpi_host: %s\n", error.message);
    _exit(9);
}

static ebb_cluster *open_cluster(void)
{
    ebb_cluster *cluster;
    require(ebb_cluster_open(&cluster_options, &cluster, &error) == EBB_OK);
    return cluster;
}

static ebb_status end(ebb_cluster *cluster, ebb_status status)
{
    bool reports;
    status = ebb_cluster_settle(cluster, status, &reports, &error);
    if (reports)
        puts(status == EBB_OK ? "done" : error.message);
    fflush(stdout);
    ebb_cluster_close(cluster);
    return status;
}

static ebb_status lead(const ebb_model *model, ebb_data *data, const struct ebb_options *options)
{
    ebb_trainer *trainer = NULL;
    ebb_status status = ebb_trainer_create(model, options, &trainer, &error);
    for (int step = 0; step < 2 && status == EBB_OK; step++) {
        struct ebb_batch batch = {.size = sizeof batch};
        require(ebb_data_batch(data, 0, 0, BATCH, &batch, &error) == EBB_OK);
        status = ebb_step(trainer, &batch, NULL, &error);
        if (status == EBB_OK && other_output)
            status = ebb_predict_output(trainer, &batch, other_output, &(float){0}, 1, &error);
    }
    ebb_trainer_destroy(trainer);
    return status;
}

static ebb_status train(ebb_cluster *cluster, bool follows)
{
    ebb_model *model;
    ebb_data *data;
    struct ebb_data_options data_options = {sizeof data_options};
    struct ebb_options options = ebb_default_options();
    options.threads = 1;
    options.batch = BATCH;
    options.cluster = cluster;
    require(ebb_model_open("zoo:smallcnn", &model, &error) == EBB_OK);
    require(!other_output || ebb_model_add_output(model, other_output, &error) == EBB_OK);
    require(ebb_data_open(model, "synthetic", &data_options, &data, &error) == EBB_OK);
    require(ebb_cluster_add_data(cluster, data, &error) == EBB_OK);
    ebb_status status = EBB_OK;
    if (ebb_cluster_rank(cluster) == 0)
        status = lead(model, data, &options);
    else if (follows)
        status = ebb_cluster_follow(cluster, model, &options, &error);
    status = end(cluster, status);
    ebb_data_close(data);
    ebb_model_close(model);
    return status;
}

/* It takes the place of MPI's, by way of the profiling interface. */
int MPI_Issend(const void *buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
               MPI_Request *request)
{
    if (stalls && dest == 0 && count >= LARGE_BYTES) {
        stalls = false;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return PMPI_Issend(buf, count, datatype, dest, tag, comm, request);
}

/* Rank 1 stalls before a transfer that rank 0 has asked for, and sends it once that has closed. */
static void outlive_a_failure(void)
{
    ebb_cluster *cluster = open_cluster();
    bool leads = ebb_cluster_rank(cluster) == 0;
    stalls = !leads;
    require(train(cluster, true) != EBB_OK);
    if (leads)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int count, char **words)
{
    int level;
    const char *use = count > 1 ? words[1] : "";
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    if (strcmp(use, "in-turn") == 0) {
        train(open_cluster(), true);
        train(open_cluster(), true);
    } else if (strcmp(use, "at-once") == 0) {
        ebb_cluster *first = open_cluster(), *second;
        require(ebb_cluster_open(&cluster_options, &second, &error) != EBB_OK && !second);
        train(first, true);
    } else if (strcmp(use, "idle") == 0) {
        end(open_cluster(), EBB_OK);
        ebb_cluster_close(open_cluster());
    } else if (strcmp(use, "unfollowed") == 0) {
        train(open_cluster(), false);
    } else if (strcmp(use, "other-output") == 0) {
        other_output = "input";
        train(open_cluster(), true);
    } else {
        outlive_a_failure();
    }
    return MPI_Finalize();
}
