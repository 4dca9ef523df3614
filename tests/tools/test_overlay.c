/* Paging into an overlay, which is a disk or RAM by its upper layer. */
#include "tests/support/mounts.h"
#include "tests/tools/command.h"

#include <inttypes.h>
#include <sys/stat.h>

/* Its activations are many times what the least budget leaves, even with a sanitizer's slack. */
#define JOB                                                                                        \
    "train zoo:smallcnn --data synthetic --batch 256 --tile 256K --steps 1 --threads 1 --search "  \
    "off"

static bool mount_overlay(const char *layers, const char *merged)
{
    REQUIRE(chdir(layers) == 0 && !mkdir("lower", 0700) && !mkdir("upper", 0700) &&
            !mkdir("work", 0700) && !mkdir(merged, 0700));
    bool is_mounted =
        mount("overlay", merged, "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work") == 0;
    REQUIRE(chdir(test_path("")) == 0);
    return is_mounted;
}

static void only_an_overlay_on_storage_takes_a_page_file(void)
{
    /* This comes first because a fork ends OpenBLAS's threads, which would hinder unshare(). */
    uint64_t least_bytes = named_least_budget(JOB);
    const char *ram = test_path("ram"), *disk = test_path("disk");
    REQUIRE(!mkdir(ram, 0700) && !mkdir(disk, 0700));
    if (!enter_own_mounts() || mount("ram", ram, "tmpfs", 0, NULL) != 0 ||
        !mount_overlay(ram, test_path("on-ram")) || !mount_overlay(disk, test_path("on-disk"))) {
        test_skip("overlays need user namespaces");
        return;
    }
    /* As after an initramfs or in a container, the upper layer's path then leads nowhere. */
    REQUIRE(umount2(ram, MNT_DETACH) == 0);

    const struct outcome *run =
        ebbtrain_ok(JOB " --json --no-remat --page-dir on-disk --budget %" PRIu64, least_bytes);
    CU_ASSERT(number_of(run->last, "paged_in_bytes") > 0);
    CHECK_REFUSED(ebbtrain(JOB " --no-remat --page-dir on-ram --budget %" PRIu64, least_bytes), 2,
                  "on-ram is on an overlay on tmpfs");
    run = ebbtrain_ok(JOB " --json --page-dir on-ram --no-paging");
    CU_ASSERT(number_of(run->last, "paged_in_bytes") == 0);
    CU_ASSERT(umount2("on-ram", MNT_DETACH) == 0 && umount2("on-disk", MNT_DETACH) == 0);
}

TEST_MAIN(TEST(only_an_overlay_on_storage_takes_a_page_file))
