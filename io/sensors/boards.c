#include "io/sensors/boards.h"

#include "base/sizes.h"

#include <string.h>

/* POET's figure for the card of a Pi 4. That for an NVMe drive is an estimate. */
#define SD_CARD_WATTS 0.15
#define NVME_WATTS 2.0

/* docs/reference/profile.md says where these come from. */
static const struct {
    const char *words[2]; /* either is part of the model's name */
    struct typical_power power;
} boards[] = {
    {{"Raspberry Pi Zero 2"}, {"table: Raspberry Pi Zero 2 W", 0.6, 2.1, SD_CARD_WATTS}},
    {{"Raspberry Pi 4", "Raspberry Pi Compute Module 4"},
     {"table: Raspberry Pi 4", 3, 6, SD_CARD_WATTS}},
    {{"Raspberry Pi 5", "Raspberry Pi Compute Module 5"},
     {"table: Raspberry Pi 5", 3, 12.7, SD_CARD_WATTS}},
    {{"Orin Nano"}, {"table: Jetson Orin Nano", 5, 8.5, NVME_WATTS}},
};

/* A small board that idles at a third of its load. A plan depends only on the ratios. */
static const struct typical_power generic = {"generic figures", 3, 9, 1};

struct sysfs_line board_model(const char *root)
{
    struct sysfs_line model = sysfs_line(root, "proc/device-tree/model");
    return model.text[0] ? model : sysfs_line(root, "sys/firmware/devicetree/base/model");
}

struct typical_power typical_power_of(const char *model)
{
    for (size_t i = 0; i < COUNT_OF(boards); i++)
        for (size_t j = 0; j < COUNT_OF(boards[i].words); j++)
            if (boards[i].words[j] && strstr(model, boards[i].words[j]))
                return boards[i].power;
    return generic;
}
