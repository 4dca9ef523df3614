/*
 * Changing a layout. An edit may leave a stage as a plain list of boards; edit_shape() then gives
 * it its mesh and its shares.
 */
#ifndef PLANNER_MAPPING_EDIT_H
#define PLANNER_MAPPING_EDIT_H

#include "planner/mapping/cost.h"

struct mapping_layout edit_one_board(uint32_t board);

/* The member that is that board, or `member_count`. */
uint32_t edit_find_board(const struct mapping_layout *layout, uint32_t board);
uint32_t edit_stage_of(const struct mapping_layout *layout, uint32_t member);

/* A new stage has no boards; a removed one's boards and pieces go to the stage before it. */
void edit_insert_stage(struct mapping_layout *layout, uint32_t stage, uint32_t first_piece);
void edit_merge_stage(struct mapping_layout *layout, uint32_t stage);

/* These leave the stage one column wide. */
void edit_add_board(struct mapping_layout *layout, uint32_t stage, uint32_t board);
void edit_remove_member(struct mapping_layout *layout, uint32_t member);

/*
 * Gives a stage so many columns, and shares that go by its boards' speeds. False if the boards make
 * no such mesh, or it has more rows than samples or more columns than the weights have parts.
 */
bool edit_shape(const struct chain *chain, struct mapping_layout *layout, uint32_t stage,
                uint32_t columns);

#endif
