/* The trace stands between a runtime and the OpenCL driver. It shows the runtime one device, turns
 * profiling on, and notes the kernels that are made and launched.
 *
 * A bridge reaches it through clquant_opencl.c, and a Python file through its OpenCL loader, as a
 * layer. A function's *place* is its index in a driver's dispatch table.
 */
#include "opencl.h"

/* The function that a runtime is to call: the trace's own, or else the driver's. NULL if none. */
void *traced_function(const char *name, int place);

/* After this, each kernel's next launch is noted again. */
void trace_forget_launches(void);

/* With `iterations`, the first launch queues up behind the kernel `spin` of that source, so that
 * an idle GPU's wait for the host does not count. */
void trace_start_timing(const char *spin_source, cl_uint iterations);
/* A line for each launch or copy on the device since the start: its start and end in nanoseconds
 * or zeros, its rank, three global sizes, three local sizes or zeros, and its name. */
const char *trace_stop_timing(void);

/* Whoever hosts the trace defines these three. */
void *driver_function(const char *name, int place);
cl_device_id chosen_device(void);
/* The kinds are "made" and "launched" with a kernel's name, "error" with a line, and "forgot". */
void send_note(const char *kind, const char *text);
