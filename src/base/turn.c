#include "base/turn.h"

int64_t turn_units_left = TURN_SHARE_UNITS;
