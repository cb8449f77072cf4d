/* What the agent's parts share. clquant's suite/agent/protocol.py describes the protocol. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { MOST_PAYLOAD = 1 << 23 };
enum Kind { HELLO = 1, WORKING, REPLY, FAILED, REFUSED, ENDED, CUT_OFF, MOVING, IDLE };
typedef struct { uint32_t kind, number, length, crc; } Frame;
/* The child's progress in reading commands, in memory that it shares with the parent. */
typedef struct { uint32_t reads, is_waiting; } Intake;

/* main.c */
extern volatile Intake *intake;
uint32_t crc_of(uint32_t crc, const void *data, size_t size);
void quit(int status);

/* wire.c. Reading returns 0 at the end of the file. Writing quits if nobody listens any more. */
int read_all(int file, void *data, size_t size);
int read_command(int file, void *data, size_t size);
/* From the child to the parent. */
void send_frame(int file, enum Kind kind, uint32_t number, const void *payload, size_t size);
void pass_to_host(FILE *host, const Frame *head, const void *payload);
void tell_host(FILE *host, enum Kind kind, const char *text);

/* driver.c. Without a path it tries the usual places. Returns NULL, or why there is no driver. */
const char *load_driver(const char *path);

/* commands.c. Returns when the input ends. */
void serve(int input, int output, const char *driver_path);
