/* Preloaded, this gives the folder `out` a poorer file system. Each macro adds one trait.
 *
 *   FULL        every write fails for lack of space
 *   STALLED     a write makes the file `stalled` in the working directory, and never returns
 *   NO_TMPFILE  a file can't be made without a name, as on NFS
 *   NO_CHOWN    a file can't be given away, as for any user but root
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#if defined FULL || defined STALLED
ssize_t write(int fd, const void *bytes, size_t count) {
    char link[32], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/out/"))
        return syscall(SYS_write, fd, bytes, count);
#ifdef STALLED
    close(creat("stalled", 0600));
    for (;;) pause();
#endif
    errno = ENOSPC;
    return -1;
}
#endif

#ifdef NO_TMPFILE
int open64(const char *path, int flags, ...) {
    if ((flags & O_TMPFILE) == O_TMPFILE) {
        errno = EOPNOTSUPP;
        return -1;
    }
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}
#endif

#ifdef NO_CHOWN
int fchown(int fd, uid_t owner, gid_t group) {
    errno = EPERM;
    return -1;
}
#endif
