#include "io/pager.h"
