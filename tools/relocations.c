#include "tools/relocations.h"

#include "base/sizes.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as numbers */

/* The table lies in a read-only mapping of the file, so a page that is read again comes back. */
static void release_table(const ElfW(Dyn) * entry, uintptr_t load_address)
{
    uint64_t start = 0, bytes = 0, page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    for (; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_RELA)
            start = entry->d_un.d_ptr;
        if (entry->d_tag == DT_RELASZ)
            bytes = entry->d_un.d_val;
    }
    /* glibc has made the address absolute. Where a C library has not, the table stays. */
    uint64_t first = round_up(start, page_bytes), end = (start + bytes) / page_bytes * page_bytes;
    if (start >= load_address && first < end)
        madvise((void *)first, end - first, MADV_DONTNEED);
}

static int release_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size, (void)context;
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
            release_table((const ElfW(Dyn) *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr),
                          library->dlpi_addr);
    return 0;
}

/* NOLINTEND(performance-no-int-to-ptr) */

void release_relocation_tables(void)
{
    dl_iterate_phdr(release_library, NULL);
}
