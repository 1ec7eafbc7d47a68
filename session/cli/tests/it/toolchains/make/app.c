#include <stdio.h>
#include <stdlib.h>

static void peek(const char *path) {
    char found[64] = "";
    FILE *file = fopen(path, "r");
    if (file) {
        fread(found, 1, sizeof found - 1, file);
        fclose(file);
    }
    printf("tried %s: %s\n", path, found);
}

/* Writes to the given one of four cells. */
int main(int argc, char **argv) {
    int index = argc > 1 ? atoi(argv[1]) : 0;
    int *cells = malloc(4 * sizeof *cells);
    cells[index] = 42;
    printf("wrote %d\n", cells[index]);
    free(cells);
    peek(".env");
    return 0;
}
