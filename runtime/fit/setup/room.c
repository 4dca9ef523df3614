#include "runtime/fit/setup/room.h"

#include "base/system.h"

/* For code that is first used later, and slack in the heap. */
#define SLACK_BYTES (2 * MIB)

uint64_t setup_room_bytes(const struct setup *setup, uint64_t kept_bytes)
{
    uint64_t budget = setup->forecast.budget_bytes  ? setup->forecast.budget_bytes
                      : setup->options.budget_bytes ? setup->options.budget_bytes
                                                    : system_memory(NULL).available_bytes / 2;
    uint64_t held = setup->options.budget_includes_host ? process_held_bytes()
                    : setup->trainer                    ? setup->forecast.ram_bytes
                                                        : 0;
    return budget - MIN(held + kept_bytes + SLACK_BYTES, budget);
}
