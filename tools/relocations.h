/* Gives back memory that only the start of the process needed. */
#ifndef TOOLS_RELOCATIONS_H
#define TOOLS_RELOCATIONS_H

/*
 * The dynamic linker reads each library's table of relocations once, and the pages would count
 * against the budget ever after: 1 MiB on Debian 13, mostly of OpenSSL, which libzip links.
 */
void release_relocation_tables(void);

#endif
