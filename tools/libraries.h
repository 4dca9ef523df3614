/* Gives back the pages of the shared libraries that only loading them has touched. */
#ifndef TOOLS_LIBRARIES_H
#define TOOLS_LIBRARIES_H

/*
 * Loading reads each library's symbols and relocations and runs its constructors, which leaves
 * megabytes resident that count against the budget. Some libraries are never called at all, such as
 * OpenBLAS's Fortran runtime and libzip's ciphers. A page that is needed again comes back.
 */
void release_library_pages(void);

#endif
