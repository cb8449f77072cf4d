/* The libraries that came with a bridge, so that a run can tell one build of a runtime from another. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#ifdef __ELF__
#include <link.h>
#endif

#include "agent.h"

enum { MOST_LIBRARIES = 1024 };

static char *paths[MOST_LIBRARIES];
static size_t count, earlier_count; /* the first `earlier_count` were there before the bridge */

void add_library(const char *path) {
  for (size_t i = 0; i < count; i++)
    if (!strcmp(paths[i], path)) return;
  if (count < MOST_LIBRARIES && (paths[count] = strdup(path))) count++;
}

#ifdef __ELF__
static int add_loaded(struct dl_phdr_info *library, size_t size, void *unused) {
  (void)size, (void)unused;
  if (library->dlpi_name) add_library(library->dlpi_name);
  return 0;
}
void add_new_libraries(void) { dl_iterate_phdr(add_loaded, NULL); }
#else
void add_new_libraries(void) {}
#endif

void mark_loaded_libraries(void) {
  add_new_libraries();
  earlier_count = count;
}

void note_libraries(void) {
  static char data[1 << 16];
  for (size_t i = earlier_count; i < count; i++) {
    FILE *file = fopen(paths[i], "rb");
    uint32_t crc = 0;
    size_t size;
    if (!file) continue;
    while ((size = fread(data, 1, sizeof data, file))) crc = crc_of(crc, data, size);
    fclose(file);
    snprintf(data, sizeof data, "%08lx %s", (unsigned long)crc, paths[i]);
    send_note("library", data);
  }
}
