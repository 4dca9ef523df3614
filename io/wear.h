/* How much may be written to the storage under a folder without wearing it out early. */
#ifndef IO_WEAR_H
#define IO_WEAR_H

#include <stdbool.h>
#include <stdint.h>

#define WEAR_UNKNOWN_KIND "virtual or unknown disk"

struct wear {
    /* "SD card", "eMMC", "USB flash", "SSD", "hard disk" or WEAR_UNKNOWN_KIND */
    const char *kind;
    uint64_t bytes_per_day; /* 0 is no limit */
    bool is_card;           /* on the board's own SD or eMMC bus */
    uint64_t key; /* the same for one disk after any reboot, and whatever its name then is */
};

/* A folder that cannot be examined is on an unknown disk. */
struct wear wear_of_folder(const char *folder);

#endif
