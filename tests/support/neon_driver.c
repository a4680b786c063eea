/* Runs programs that were compiled for aarch64, as tests/neon.py writes them to standard input.
 *
 * A job is: the bytes of x, of y and of an arena; the contents of x and of the arena; the number of
 * calls; and for each call its routine, its number of arguments, and each argument as a region (0
 * for a size) and an offset. y goes to standard output. Every number is an int64. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef int Routine(int64_t *);
extern Routine *const routines[];

static int64_t number(void) {
  int64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
  return value;
}

/* Memory that touches an unreadable page at its front or at its back. */
static char *guarded(int64_t bytes, int back) {
  int64_t page = getpagesize(), inner = (bytes + page - 1) / page * page;
  char *memory = mmap(0, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(memory + page, inner, PROT_READ | PROT_WRITE);
  return memory + page + (back ? inner - bytes : 0);
}

int main(int count, char **words) {
  for (int back = count > 1;;) {
    int64_t x = number(), y = number(), arena = number();
    char *regions[] = {0, guarded(x, back), guarded(y, back), guarded(arena, 0)};
    if (!fread(regions[1], x, 1, stdin) || !fread(regions[3], arena, 1, stdin)) return 1;
    for (int64_t calls = number(); calls--;) {
      int64_t routine = number(), given = number();
      int64_t arguments[64];
      for (int i = 0; i < given; i++) {
        char *region = regions[number()];
        arguments[i] = (intptr_t)region + number();
      }
      if (routines[routine](arguments)) return 1;
    }
    fwrite(regions[2], y, 1, stdout);
  }
}
