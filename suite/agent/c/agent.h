/* What the agent's parts share. Its child process uses the driver, and its parent process passes
 * the child's frames to the host. clquant's suite/agent/protocol.py describes the protocol. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

enum { MOST_PAYLOAD = 1 << 23 };
/* Heartbeats: the driver is WORKING, command bytes are MOVING, or the child waits for them, IDLE.
 * Last frames: a call FAILED, a command was REFUSED, the child ENDED, or its input was CUT_OFF.
 * A NOTE comes from a bridge or the trace, at any time. */
enum Kind { HELLO = 1, WORKING, REPLY, FAILED, REFUSED, ENDED, CUT_OFF, MOVING, IDLE, NOTE };
typedef struct { uint32_t kind, number, length, crc; } Frame; /* number: of the command that it answers */
/* Shared with the parent: how often the child has read from its input, and whether it waits there. */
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

/* commands.c */
void serve(int input, int to_parent, const char *driver_path); /* returns when the input ends */
void refuse(const char *why);                                  /* does not return */
void send_note(const char *kind, const char *text);

/* bridge.c. Most return a clquant_status. `text` is the path, keys and values, each ending in a zero. */
int open_bridge(const char *text, size_t size);
int bridge_supports(const char *layer);
int prepare_case(void *description, size_t size); /* takes over memory from malloc */
int write_tensor(uint64_t index, const void *data, size_t size);
int read_tensor(uint64_t index, void *data, size_t size);
int run_case(void);
int evict_by_bridge(size_t size);

/* libraries.c. The libraries that are added after the mark are the bridge's. */
void mark_loaded_libraries(void);
void add_new_libraries(void);
void add_library(const char *path);
void note_libraries(void);
