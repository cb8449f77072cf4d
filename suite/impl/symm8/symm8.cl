// scale_factor_symm8:  s = max(abs(x)) / 127 for each row, NaNs skipped
// quantize_symm8:      clamp(round(x / s), -127, 127), NaN giving 0
//
//   REDUCE  1 to find the scales (rows.h), 0 to read them from the table (map.h)
//   and the macros of those headers, storage.h and divide.h

#include "symm8.h"

#if REDUCE
#include "rows.h"
#else
#include "map.h"
#endif
