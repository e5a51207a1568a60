/* Preloaded into a process, this makes each read of an ArrayRecord file wait 20 ms. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pread(int file, void *buffer, size_t size, off_t offset) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".array_record-"))
        usleep(20000);
    return syscall(SYS_pread64, file, buffer, size, offset);
}

ssize_t pread64(int, void *, size_t, off_t) __attribute__((alias("pread")));
