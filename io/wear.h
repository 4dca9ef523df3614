/* How much may be written to the storage under a folder without wearing it out early. */
#ifndef IO_WEAR_H
#define IO_WEAR_H

#include <stdint.h>

struct wear {
    /* "SD card", "eMMC", "USB flash", "SSD", "hard disk" or "virtual or unknown disk" */
    const char *kind;
    uint64_t bytes_per_day; /* 0 is no limit */
};

/* A folder that cannot be examined is on an unknown disk. */
struct wear wear_of_folder(const char *folder);

#endif
