/* Every board's part of a step, side by side in one process: no MPI, and nothing is run. */
#include "base/sizes.h"
#include "model/handle.h"
#include "runtime/cluster/forced.h"
#include "runtime/cluster/simulation.h"
#include "runtime/cluster/split/exchange.h"
#include "runtime/cluster/split/mesh.h"
#include "runtime/cluster/split/reshare.h"
#include "runtime/cluster/split/roles.h"
#include "runtime/engine/compile/program.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

#define BATCH 12
#define MOST_BOARDS 12
#define CHUNK_BYTES 1024
#define RING_BYTES (32 * KIB)
#define BERT "zoo:bert-base,layers=2,heads=4,vocabulary=900,width=32,length=16"

struct board_part {
    struct portion portion;
    struct partition partition;
    struct program *program;
    VECTOR(const struct message *) started;
    double flops;
    size_t covered_sums; /* of statistics, that a heavy task follows before they are awaited */
    uint64_t state_bytes;
};

static char ring[RING_BYTES];

static bool overlap(const struct message *a, const struct message *b)
{
    return a->data < b->data + message_room_bytes(b) && b->data < a->data + message_room_bytes(a);
}

/* In the order of the tasks: each message is started and then awaited, and has its place alone. */
static void follow_messages(struct board_part *part)
{
    const struct tasks *tasks = &part->program->tasks;
    VECTOR(const struct message *) flying = {0};
    const struct message *last = NULL, *covered = NULL;
    FOR_EACH (task, &tasks->list) {
        const struct node *node = task_node(tasks, task);
        covered = node->op->is_heavy ? last : covered;
        part->flops += task_flops(tasks, task);
        if (!node->chunk || task->gathered_input != NOT_A_GATHER)
            continue;
        const struct message *message = &((const struct exchange *)node->chunk)->message;
        size_t i = 0;
        while (i < flying.count && !overlap(flying.items[i], message))
            i++;
        if (node->op == &op_link_start) {
            REQUIRE(i == flying.count &&
                    message->data + message_room_bytes(message) <= ring + RING_BYTES);
            REQUIRE(vector_push(&flying, message) && vector_push(&part->started, message));
            last = message;
        } else {
            part->covered_sums += message == covered && message->dtype == DTYPE_F64;
            REQUIRE(i < flying.count && flying.items[i] == message);
            flying.items[i] = flying.items[--flying.count];
        }
    }
    CHECK(flying.count == 0, "%zu messages are never awaited", flying.count);
    vector_free(&flying);
    FOR_EACH (value, &part->program->graph.values)
        part->state_bytes += (*value)->kind == VALUE_STATE ? value_bytes(*value) : 0;
}

static const struct message *next_with(const struct board_part *part, int peer, size_t *next)
{
    while (*next < part->started.count)
        if (part->started.items[(*next)++]->peers & rank_bit(peer))
            return part->started.items[*next - 1];
    return NULL;
}

static void check_pair(const struct board_part *parts, int a, int b)
{
    for (size_t in_a = 0, in_b = 0;;) {
        const struct message *one = next_with(&parts[a], b, &in_a);
        const struct message *other = next_with(&parts[b], a, &in_b);
        REQUIRE(!one == !other);
        if (!one)
            return;
        REQUIRE(one->bytes == other->bytes);
        REQUIRE(one->kind == MESSAGE_SUM
                    ? other->kind == MESSAGE_SUM && one->peers == other->peers
                    : one->kind + other->kind == MESSAGE_SEND + MESSAGE_RECEIVE);
    }
}

/* Pieces of equal cost stand in for a profile. */
static struct partition make_partition(const struct step_request *request, const char *name,
                                       int boards)
{
    size_t tensor_count = request->model->tensors.count;
    struct partition partition = {
        .chunk_bytes = CHUNK_BYTES, .ring = ring, .ring_bytes = RING_BYTES};
    struct graph graph = {0};
    REQUIRE((partition.holdings = calloc(tensor_count, sizeof *partition.holdings)));
    REQUIRE_OK(step_build(request, &graph, &test_error));
    REQUIRE_OK(roles_choose_holdings(&graph, BATCH, partition.holdings, tensor_count, &test_error));
    struct mapping_piece pieces[64];
    struct mapping_problem problem = {pieces, .batch = BATCH};
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        pieces[i] = (struct mapping_piece){.forward_seconds = 1};
    for (size_t i = 0; i < tensor_count; i++)
        problem.piece_count = MAX(problem.piece_count, partition.holdings[i].piece + 1);
    uint32_t shares[MAPPING_MAX_BOARDS];
    REQUIRE_OK(forced_parse(&(struct ebb_cluster_options){.layout = name}, boards,
                            &partition.layout, shares, &test_error));
    REQUIRE_OK(forced_complete(&problem, shares, &partition.layout, &test_error));
    REQUIRE_OK(partition_hold(&partition, &graph, BATCH, tensor_count, &test_error));
    graph_free(&graph);
    return partition;
}

/* The most that one board has of each. */
struct load {
    double flops, state_bytes;
    size_t covered_sums;
};

static struct load check_layout(const char *source, const char *name, int boards, double clip_norm)
{
    ebb_model *model;
    REQUIRE_OK(ebb_model_open(source, &model, &test_error));
    struct step_request request = {&model->model,
                                   STEP_TRAIN,
                                   BATCH,
                                   EBB_LOSS_CROSS_ENTROPY,
                                   {EBB_ADAM, .clip_norm = clip_norm, .accumulate = 1}};
    struct partition partition = make_partition(&request, name, boards);
    struct board_part parts[MOST_BOARDS] = {0};
    struct board board = {.options = &(struct ebb_options){0}, .threads = 1};
    struct load load = {0};
    for (int rank = 0; rank < boards; rank++) {
        struct board_part *part = &parts[rank];
        part->partition = partition;
        part->partition.rank = rank;
        part->portion = partition_portion(&part->partition);
        request.portion = &part->portion;
        REQUIRE_OK(program_create(&request, &part->program, &test_error));
        /* Each board cuts by its own budget. */
        struct configuration configuration = {(16 * KIB) << rank % 3};
        REQUIRE_OK(
            program_configure(part->program, &board, &configuration, UINT64_MAX, &test_error));
        follow_messages(part);
        load = (struct load){fmax(load.flops, part->flops),
                             fmax(load.state_bytes, (double)part->state_bytes),
                             MAX(load.covered_sums, part->covered_sums)};
        for (int other = 0; other < rank; other++)
            check_pair(parts, other, rank);
    }
    for (int rank = 0; rank < boards; rank++) {
        program_destroy(parts[rank].program);
        vector_free(&parts[rank].started);
    }
    free(partition.holdings);
    ebb_model_close(model);
    return load;
}

static void boards_agree_on_every_message(void)
{
    check_layout(BERT, "3x2,1,2x2", 12, 1);
    check_layout(BERT, "12", 12, 0);
    check_layout(fixture_path("resnet/model.onnx"), "1x3,2", 5, 1);
}

static void each_kind_divides_the_work(void)
{
    /* All layers are priced alike here, so the last block, which is lighter, must be one of many.
     */
    const char *bert = "zoo:bert-base,layers=4,heads=4,vocabulary=900,width=32,length=16";
    struct load one = check_layout(bert, "data", 1, 0), data = check_layout(bert, "data", 4, 0);
    struct load tensor = check_layout(bert, "tensor", 4, 0);
    struct load pipeline = check_layout(bert, "pipeline", 2, 0);
    CHECK(data.flops < 0.26 * one.flops, "data: %g of %g", data.flops, one.flops);
    CHECK(tensor.flops < 0.27 * one.flops, "tensor: %g of %g", tensor.flops, one.flops);
    CHECK(pipeline.flops < 0.7 * one.flops, "pipeline: %g of %g", pipeline.flops, one.flops);
    CHECK(MAX(tensor.state_bytes, pipeline.state_bytes) < 0.9 * one.state_bytes,
          "a board holds all the weights");
}

static void gradients_of_weights_fill_the_waits_for_batch_norm(void)
{
    size_t count = check_layout(fixture_path("resnet/model.onnx"), "data", 2, 0).covered_sums;
    CHECK(count >= 3, "only %zu sums overlap a convolution", count);
}

static double reshare(const char *name, unsigned micro_batches, const double *busy_seconds,
                      struct mapping_layout *layout)
{
    uint32_t shares[MAPPING_MAX_BOARDS];
    struct ebb_cluster_options options = {
        .layout = name, .shares = "auto", .micro_batches = micro_batches};
    REQUIRE_OK(forced_parse(&options, 4, layout, shares, &test_error));
    return reshare_samples(layout, BATCH, busy_seconds);
}

static int64_t samples_at(const struct mapping_layout *layout, uint32_t stage, uint32_t row)
{
    return mesh_sample_count(layout, (struct seat){stage, row}, BATCH);
}

static void samples_are_shared_anew_by_the_times_taken(void)
{
    struct mapping_layout layout;
    CU_ASSERT(reshare("4", 1, (double[]){3, 3, 3, 3}, &layout) == 0);
    CU_ASSERT(reshare("2", 1, (double[]){6, 12}, &layout) == 4 && samples_at(&layout, 0, 0) == 8);
    /* A row is as slow as its slowest column. */
    CU_ASSERT(reshare("2x2", 1, (double[]){6, 18, 6, 6}, &layout) == 9 &&
              samples_at(&layout, 0, 0) == 3);
    CU_ASSERT(layout.members[0].data_share == layout.members[1].data_share);
    /* However slow, it keeps a sample of each micro-batch. */
    CU_ASSERT(reshare("1,2", 3, (double[]){1, 6, 600}, &layout) == 300 &&
              samples_at(&layout, 1, 1) == 3);
    /* Nothing is gained while another stage sets the pace. */
    CU_ASSERT(reshare("1,2", 1, (double[]){20, 6, 12}, &layout) == 0);
}

static void a_pipeline_keeps_few_micro_batches_alive(void)
{
    enum { STAGES = 3, MICRO_BATCHES = 16 };
    struct turn turns[2 * STAGES * MICRO_BATCHES];
    uint32_t done[STAGES][2] = {{0}};
    mesh_order_turns(STAGES, MICRO_BATCHES, turns);
    for (const struct turn *turn = turns; turn < turns + COUNT_OF(turns); turn++) {
        uint32_t *own = done[turn->stage];
        uint32_t source = turn->is_backward ? turn->stage + 1 : turn->stage - 1;
        REQUIRE(turn->micro_batch == own[turn->is_backward]++ && own[1] <= own[0]);
        REQUIRE(source >= STAGES || done[source][turn->is_backward] > turn->micro_batch);
        REQUIRE(own[0] - own[1] <= 2 * (STAGES - 1 - turn->stage) + 1);
    }
}

static void mistyped_layouts_are_refused(void)
{
    static const char *const layouts[] = {"",   "ring",  "0",  "2x",           "x2",
                                          "2,", "2x1x1", "-1", "1x99999999999"};
    static const char *const shares[] = {"1", "1,1,1", "0,0", "1,-1", "0.5,1", "1,", ""};
    struct mapping_layout layout;
    uint32_t parsed[MAPPING_MAX_BOARDS];
    for (size_t i = 0; i < COUNT_OF(layouts); i++)
        CHECK_FAILS(forced_parse(&(struct ebb_cluster_options){.layout = layouts[i]}, 4, &layout,
                                 parsed, &test_error),
                    EBB_INVALID, "expected data, pipeline");
    for (size_t i = 0; i < COUNT_OF(shares); i++)
        CHECK_FAILS(
            forced_parse(&(struct ebb_cluster_options){.layout = "data", .shares = shares[i]}, 2,
                         &layout, parsed, &test_error),
            EBB_INVALID, "one for each rank");
    REQUIRE_OK(
        forced_parse(&(struct ebb_cluster_options){.layout = "2X1, 1", .shares = "3, 0, 1, 2"}, 4,
                     &layout, parsed, &test_error));
    CHECK(layout.member_count == 3 && layout.members[1].board == 2, "a share of 0 takes a seat");
}

/* Two boards work for 1 s, start a sum that takes 2 s, work on, and await it. */
static ebb_status simulate_sum(double more_seconds, uint64_t awaited, double *seconds)
{
    struct event events[] = {{1, EVENT_START, MESSAGE_SUM, 3, 2000000},
                             {more_seconds, EVENT_AWAIT, .message = awaited},
                             {0.5, EVENT_END}};
    const struct timeline timelines[] = {{{events, COUNT_OF(events)}},
                                         {{events, COUNT_OF(events)}}};
    const struct mapping_link links[] = {{0}, {1e6}, {1e6}, {0}};
    return simulate_boards(timelines, 2, links, seconds, &test_error);
}

static void a_simulation_overlaps_transfers_and_finds_a_hang(void)
{
    double seconds;
    REQUIRE_OK(simulate_sum(0.25, 0, &seconds));
    CHECK(fabs(seconds - 3.5) < 1e-9, "bound by the link: %g", seconds);
    REQUIRE_OK(simulate_sum(3, 0, &seconds));
    CHECK(fabs(seconds - 4.5) < 1e-9, "hidden: %g", seconds);
    CHECK_FAILS(simulate_sum(3, 1, &seconds), EBB_FAILED, "would wait for ever");
}

TEST_MAIN(TEST(boards_agree_on_every_message), TEST(each_kind_divides_the_work),
          TEST(gradients_of_weights_fill_the_waits_for_batch_norm),
          TEST(samples_are_shared_anew_by_the_times_taken),
          TEST(a_pipeline_keeps_few_micro_batches_alive), TEST(mistyped_layouts_are_refused),
          TEST(a_simulation_overlaps_transfers_and_finds_a_hang))
