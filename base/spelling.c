/*
 * The one setting that says how messages spell options. It has this file to itself, and only public
 * names, so a program that links base beside the library never pulls in a second copy of it.
 */
#include <ebbtrain/status.h>
#include <stdatomic.h>

static _Atomic ebb_spelling current = EBB_SPELL_AS_SETTINGS;

void ebb_set_spelling(ebb_spelling spelling)
{
    current = spelling;
}

ebb_spelling ebb_get_spelling(void)
{
    return current;
}
