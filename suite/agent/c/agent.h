/* What the agent's three parts share. clquant's suite/agent/protocol.py describes the protocol. */
#include <stddef.h>
#include <stdint.h>

enum { MOST_PAYLOAD = 1 << 23 };
enum Kind { HELLO = 1, ALIVE, REPLY, FAILED, REFUSED, ENDED, CUT_OFF };
typedef struct { char mark[8]; uint32_t kind, number, length, crc; } Frame;

/* main.c */
uint32_t crc_of(uint32_t crc, const void *data, size_t size);
int read_all(int file, void *data, size_t size);
/* Ends the process if nobody listens any more. */
void send_frame(int file, enum Kind kind, uint32_t number, const void *payload, size_t size);

/* driver.c. Without a path it tries the usual places. Returns NULL, or why there is no driver. */
const char *load_driver(const char *path);

/* commands.c. Returns when the input ends. */
void serve(int input, int output, const char *driver_path);
