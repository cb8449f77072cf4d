/* The back end that backend.c has opened. */
#include "clquant_bridge.h"
#include "ggml_api.h"

enum { MOST_BUFFER_TYPES = 8 };

extern const clquant_host *host;
extern Device *device;
extern BufferType *plain_buffer_type;
/* In the order in which llama.cpp tries them for weights. The list ends in NULL. */
extern BufferType *weight_buffer_types[MOST_BUFFER_TYPES + 1];

/* Logs, and returns the status. */
clquant_status because(clquant_status status, const char *format, ...);
int has_format(const char *name);      /* older versions lack some, and abort on their numbers */
clquant_status compute(Graph *graph); /* returns when the device has finished */
void stop_threads(void);
