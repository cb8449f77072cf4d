// The skeleton of a layer whose parameters come from the extremes of each row.
//
//   REDUCE  1 to find the parameters (rows.h), 0 to read them from the table (map.h)

#if REDUCE
#include "rows.h"
#else
#include "map.h"
#endif
