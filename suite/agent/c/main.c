/* clquant-agent [LIBRARY]: an OpenCL device at the end of a pipe. See README.txt.
 *
 * A child process uses the driver. The parent passes the child's frames on, says twice a second what
 * the child does, and says how it ended. So the host can tell a driver's crash or hang from a slow
 * link or a pulled cable.
 */
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif
#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif

#include "agent.h"
#include "version.h"

enum { HEARTBEAT_MS = 500, CRC_STRIDE = 16, CLOSED = -1 /* a descriptor that poll skips */ };

static uint32_t crc_tables[CRC_STRIDE][256]; /* [n][byte] is the CRC of that byte and n zero bytes */
static pid_t child;
volatile Intake *intake;

static void make_crc_tables(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t crc = byte;
    for (int zeros = 0; zeros < CRC_STRIDE; zeros++) {
      for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0xEDB88320u : 0);
      crc_tables[zeros][byte] = crc;
    }
  }
}

/* The CRC of a little-endian word, when `after` more bytes follow it. */
static inline uint32_t crc_of_word(uint32_t word, int after) {
  return crc_tables[after + 3][word & 255] ^ crc_tables[after + 2][(word >> 8) & 255] ^
         crc_tables[after + 1][(word >> 16) & 255] ^ crc_tables[after][word >> 24];
}

/* zlib's CRC-32, by the method "slicing-by-16", which takes 16 bytes at a time. */
uint32_t crc_of(uint32_t crc, const void *data, size_t size) {
  const unsigned char *at = data;
  uint32_t words[4];
  for (crc = ~crc; size >= CRC_STRIDE; size -= CRC_STRIDE, at += CRC_STRIDE) {
    memcpy(words, at, sizeof words);
    crc = crc_of_word(words[3], 0) ^ crc_of_word(words[2], 4) ^ crc_of_word(words[1], 8) ^
          crc_of_word(words[0] ^ crc, 12);
  }
  while (size--) crc = crc >> 8 ^ crc_tables[0][(crc ^ *at++) & 255];
  return ~crc;
}

void quit(int status) {
  if (child > 0) kill(child, SIGKILL);
  _exit(status);
}

/* Moves a standard stream to a new descriptor, out of reach of the driver's printf and children. */
static int move_stream(int file, int replacement) {
  int moved = fcntl(file, F_DUPFD_CLOEXEC, 3);
  if (moved < 0 || dup2(replacement, file) < 0) quit(2);
  return moved;
}

static int is_same_file(int first, int second) {
  struct stat a, b;
  return !fstat(first, &a) && !fstat(second, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static void say_hello(FILE *output) {
  char text[512];
  struct utsname system;
  uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  if (uname(&system)) quit(2);
  snprintf(text, sizeof text, "%s %d %llu %.64s %.64s", AGENT_VERSION, (int)sizeof(size_t),
           (unsigned long long)memory, system.sysname, system.machine);
  tell_host(output, HELLO, text);
}

/* Under adb a process inherits a score that has the phone's apps killed first when memory runs out. */
static void volunteer_for_oom_killer(void) {
  FILE *score = fopen("/proc/self/oom_score_adj", "w");
  if (!score) return;
  fputs("1000", score);
  fclose(score);
}

static enum Kind heartbeat(void) {
  static uint32_t earlier_reads;
  uint32_t reads = intake->reads;
  int has_read_input = reads != earlier_reads;
  earlier_reads = reads;
  return has_read_input ? MOVING : intake->is_waiting ? IDLE : WORKING;
}

static void relay(int input, int from_child, FILE *output) { /* returns when the child has ended */
  static char payload[MOST_PAYLOAD];
  struct pollfd files[2] = {{.fd = from_child, .events = POLLIN}, {.fd = input, .events = POLLRDHUP}};
  struct pollfd *child_pipe = &files[0], *host_pipe = &files[1];
  Frame frame;
  for (;;) {
    int ready = poll(files, 2, HEARTBEAT_MS);
    if (ready < 0) continue;
    if (host_pipe->revents) host_pipe->fd = CLOSED; /* the only event asked for is a hang-up */
    if (ready == 0) { /* the time ran out */
      if (host_pipe->fd == CLOSED) quit(0); /* the host has gone, and the child is stuck */
      tell_host(output, heartbeat(), "");
    }
    if (!child_pipe->revents) continue;
    if (!read_all(from_child, &frame, sizeof frame) || frame.length > sizeof payload ||
        !read_all(from_child, payload, frame.length))
      return;
    pass_to_host(output, &frame, payload);
  }
}

int main(int argc, char **argv) {
  char text[128];
  int nowhere = open("/dev/null", O_RDWR), frame_pipe[2], status = 0;
  if (argc > 2 || (argc == 2 && argv[1][0] == '-') || isatty(0) || isatty(1)) {
    fputs("usage: clquant run --agent 'COMMAND clquant-agent [LIBRARY]'\n"
          "The agent needs plain pipes and no terminal: `adb shell -T`, or `ssh -T`.\n", stderr);
    return 2;
  }
  /* Where stderr shares the output's pipe, the driver's messages would land among the frames. */
  if (is_same_file(STDOUT_FILENO, STDERR_FILENO)) dup2(nowhere, STDERR_FILENO);
  int input = move_stream(STDIN_FILENO, nowhere);
  FILE *output = fdopen(move_stream(STDOUT_FILENO, STDERR_FILENO), "w"); /* printf now goes to stderr */
  if (!output) quit(2);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGCHLD, SIG_DFL);
  make_crc_tables();
  volunteer_for_oom_killer();
  say_hello(output);
  intake = mmap(NULL, sizeof *intake, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (intake == MAP_FAILED || pipe(frame_pipe) || fcntl(frame_pipe[1], F_SETFD, FD_CLOEXEC) ||
      (child = fork()) < 0) {
    perror("clquant-agent");
    return 2;
  }
  if (!child) {
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
    close(frame_pipe[0]);
    fclose(output);
    serve(input, frame_pipe[1], argv[1]);
    _exit(0); /* some drivers hang in their own clean-up */
  }
  close(frame_pipe[1]);
  relay(input, frame_pipe[0], output);
  waitpid(child, &status, 0);
  child = 0;
  if (WIFSIGNALED(status))
    snprintf(text, sizeof text, "%d %s", WTERMSIG(status), strsignal(WTERMSIG(status)));
  else
    snprintf(text, sizeof text, "0 it exited with status %d", WEXITSTATUS(status)); /* 0: no signal */
  tell_host(output, ENDED, text);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
