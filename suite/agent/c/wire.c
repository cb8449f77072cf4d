/* Commands and frames on a pipe that may alter or add text. See clquant's suite/agent/wire.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent.h"

#define MARK "\377\376\375" /* starts each frame to the host */
enum { FIRST_DIGIT = 0x80, BUFFER_BYTES = 1 << 16 }; /* a frame's base-64 digit d travels as 0x80 + d */
enum { ESCAPE = 0x1B, FLIPPED_BIT = 0x40 }; /* in a command, the byte after ESCAPE has this bit flipped */

int read_all(int file, void *data, size_t size) {
  char *at = data;
  while (size) {
    ssize_t count = read(file, at, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return 0;
    at += count;
    size -= (size_t)count;
  }
  return 1;
}

static void write_all(int file, const void *data, size_t size) {
  const char *at = data;
  while (size) {
    ssize_t count = write(file, at, size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) quit(0);
    at += count;
    size -= (size_t)count;
  }
}

int read_command(int file, void *data, size_t size) { /* reads from the host, and undoes its escapes */
  static unsigned char buffer[BUFFER_BYTES];
  static size_t used, filled;
  unsigned char *at = data, flip = 0; /* flip is FLIPPED_BIT just after an ESCAPE, and otherwise 0 */
  while (size) {
    if (used == filled) {
      intake->is_waiting = 1;
      ssize_t count = read(file, buffer, sizeof buffer);
      intake->is_waiting = 0;
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return 0;
      intake->reads++;
      used = 0;
      filled = (size_t)count;
    }
    if (!flip) { /* copy the plain bytes up to the next ESCAPE */
      size_t plain = size < filled - used ? size : filled - used;
      const unsigned char *escape = memchr(buffer + used, ESCAPE, plain);
      if (escape) plain = (size_t)(escape - (buffer + used));
      memcpy(at, buffer + used, plain);
      at += plain, used += plain, size -= plain;
      if (escape) used++, flip = FLIPPED_BIT;
    } else {
      *at++ = buffer[used++] ^ flip;
      size--, flip = 0;
    }
  }
  return 1;
}

static Frame head_of(enum Kind kind, uint32_t number, const void *payload, size_t size) {
  Frame head = {.kind = kind, .number = number, .length = (uint32_t)size};
  head.crc = crc_of(crc_of(0, &head, offsetof(Frame, crc)), payload, size);
  return head;
}

void send_frame(int file, enum Kind kind, uint32_t number, const void *payload, size_t size) {
  Frame head = head_of(kind, number, payload, size);
  write_all(file, &head, sizeof head);
  write_all(file, payload, size);
}

/* Writes four base-64 digits for every three bytes. Zeros fill up a last, shorter group. */
static void put_digits(FILE *host, const void *data, size_t size) {
  const unsigned char *bytes = data;
  for (size_t at = 0; at < size; at += 3) {
    uint32_t group = 0;
    for (size_t i = at; i < at + 3; i++) group = group << 8 | (i < size ? bytes[i] : 0u);
    for (int shift = 18; shift >= 0; shift -= 6) putc_unlocked(FIRST_DIGIT | (group >> shift & 63), host);
  }
}

void pass_to_host(FILE *host, const Frame *head, const void *payload) {
  fputs(MARK, host);
  put_digits(host, head, sizeof *head);
  put_digits(host, payload, head->length);
  if (fflush(host) || ferror(host)) quit(0);
}

void tell_host(FILE *host, enum Kind kind, const char *text) {
  Frame head = head_of(kind, 0, text, strlen(text));
  pass_to_host(host, &head, text);
}
