/* Giving way to the board's other work. */
#ifndef TOOLS_PRIORITY_H
#define TOOLS_PRIORITY_H

/*
 * Gives every thread, and so those that they start, the lowest claim on the cores and the storage,
 * and makes this process the first to be killed for memory. What the system refuses gets a note.
 */
void priority_lower(void);

#endif
