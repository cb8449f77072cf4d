// scale_factor_symm8:  s = max(abs(x)) / 127 for each row, NaNs skipped
// quantize_symm8:      clamp(round(x / s), -127, 127), NaN giving 0
//
// Expects the macros of storage.h, divide.h and rows_or_map.h.

#include "symm8.h"
#include "rows_or_map.h"
