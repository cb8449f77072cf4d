// What a layer may add to the kernel of map.h or rows.h, where that spares a launch.
//
//   MORE_ARGUMENTS   further arguments, each after a comma
//   FIRST_ITEM_THEN  statements that the first work-item runs after its own share

#ifndef MORE_ARGUMENTS
#define MORE_ARGUMENTS
#define FIRST_ITEM_THEN
#endif
