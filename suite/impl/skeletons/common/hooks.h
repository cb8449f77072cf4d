// What a layer may add to the kernel of map.h or rows.h, where that spares a launch.
//
//   MORE_ARGUMENTS   further arguments, each after a comma
//   FIRST_ITEM_EPILOGUE  statements that the first work-item runs after its own work

#ifndef MORE_ARGUMENTS
#define MORE_ARGUMENTS
#endif
#ifndef FIRST_ITEM_EPILOGUE
#define FIRST_ITEM_EPILOGUE
#endif
