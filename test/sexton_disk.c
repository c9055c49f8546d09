// A disk that can fail and lose power, for LD_PRELOAD. It concerns only the files of a directory D
// beside which there is a directory D.disk. sexton_disk.erl gives the orders and reads the records:
//
//   capacity          the bytes that D may hold
//   write, sync, read each makes that call fail with EIO
//   large             there is room only for small writes
//   remount           a sync fails, and then all writes do, as when Linux gives up on a file system
//   linked            D's own name has been synced
//   listing           D's names and inodes, as last synced
//   N, N.synced       a hard link to inode N, and its contents as last synced
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SUFFIX ".disk"
#define LARGE 20000
#define EACH(entry, dir) for (struct dirent *entry; dir && (entry = readdir(dir));)

struct watched {
    struct stat stat;
    char path[PATH_MAX], dir[PATH_MAX];
    int records;
};

static pthread_mutex_t syncing = PTHREAD_MUTEX_INITIALIZER;

static int open_records(const char *dir) {
    char path[PATH_MAX + sizeof SUFFIX];
    snprintf(path, sizeof path, "%s" SUFFIX, dir);
    return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

// The caller closes `records`.
static int watch(int fd, struct watched *file) {
    char link[32];
    *file->path = 0;
    if (fstat(fd, &file->stat) || !(S_ISREG(file->stat.st_mode) || S_ISDIR(file->stat.st_mode))) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, file->path, PATH_MAX - 1);
    if (length <= 0 || *file->path != '/') return 0;
    file->path[length] = 0;
    strcpy(file->dir, file->path);
    if (S_ISREG(file->stat.st_mode)) *strrchr(file->dir, '/') = 0;
    return (file->records = open_records(file->dir)) >= 0;
}

static int is_ordered(struct watched *file, const char *order) {
    return faccessat(file->records, order, F_OK, 0) == 0;
}

static long free_bytes(struct watched *file) {
    long bytes = LONG_MAX;
    FILE *capacity = fdopen(openat(file->records, "capacity", O_RDONLY | O_CLOEXEC), "r");
    if (!capacity) return bytes;
    DIR *dir = fscanf(capacity, "%ld", &bytes) == 1 ? opendir(file->dir) : NULL;
    struct stat stat;
    EACH(entry, dir) {
        if (!fstatat(dirfd(dir), entry->d_name, &stat, 0) && S_ISREG(stat.st_mode)) bytes -= stat.st_size;
    }
    if (dir) closedir(dir);
    fclose(capacity);
    return bytes < 0 ? 0 : bytes;
}

// How much of a write is carried out, or -1. A negative offset stands for the file's end.
static ssize_t allowed(int fd, size_t count, off_t offset) {
    struct watched file;
    if (!watch(fd, &file)) return count;
    int is_failing = is_ordered(&file, "write");
    size_t room = count > LARGE && is_ordered(&file, "large") ? 0 : free_bytes(&file);
    close(file.records);
    if (offset >= 0 && offset < file.stat.st_size) room += file.stat.st_size - offset;
    errno = is_failing ? EIO : ENOSPC;
    return is_failing || (count && !room) ? -1 : (ssize_t)(count < room ? count : room);
}

ssize_t write(int fd, const void *bytes, size_t count) {
    ssize_t part = allowed(fd, count, -1);
    return part < 0 ? -1 : syscall(SYS_write, fd, bytes, part);
}

ssize_t pwrite(int fd, const void *bytes, size_t count, off_t offset) {
    ssize_t part = allowed(fd, count, offset);
    return part < 0 ? -1 : syscall(SYS_pwrite64, fd, bytes, part, offset);
}

ssize_t pread(int fd, void *bytes, size_t count, off_t offset) {
    struct watched file;
    if (watch(fd, &file)) {
        int is_failing = is_ordered(&file, "read");
        close(file.records);
        if (is_failing) return errno = EIO, -1;
    }
    return syscall(SYS_pread64, fd, bytes, count, offset);
}

// The link also keeps the inode's number from being used again.
static int pin(struct watched *file, int dir, const char *name, ino_t inode) {
    char link[32];
    snprintf(link, sizeof link, "%lu", inode);
    return linkat(dir, name, file->records, link, 0) == 0 || errno == EEXIST;
}

// Writes what `out` is to hold, and gives the name under which to keep it.
static void record(struct watched *file, int out, char *name) {
    if (S_ISREG(file->stat.st_mode)) {
        int in = pin(file, AT_FDCWD, file->path, file->stat.st_ino) ? open(file->path, O_RDONLY | O_CLOEXEC) : -1;
        if (in < 0) return;
        while (sendfile(out, in, NULL, 1 << 30) > 0) {}
        close(in);
        sprintf(name, "%lu.synced", file->stat.st_ino);
    } else {
        DIR *dir = opendir(file->dir);
        struct stat stat;
        EACH(entry, dir) {
            int is_file = !fstatat(dirfd(dir), entry->d_name, &stat, 0) && S_ISREG(stat.st_mode);
            if (is_file && pin(file, dirfd(dir), entry->d_name, stat.st_ino))
                dprintf(out, "%s %lu\n", entry->d_name, stat.st_ino);
        }
        if (dir) closedir(dir);
        strcpy(name, "listing");
    }
}

static void record_children(const char *parent) {
    DIR *dir = opendir(parent);
    EACH(entry, dir) {
        char path[NAME_MAX + 32];
        snprintf(path, sizeof path, "%s" SUFFIX "/linked", entry->d_name);
        mknodat(dirfd(dir), path, S_IFREG | 0600, 0);
    }
    if (dir) closedir(dir);
}

// The record stands in for the real sync.
int fsync(int fd) {
    struct watched file;
    if (!watch(fd, &file)) {
        if (*file.path && S_ISDIR(file.stat.st_mode)) record_children(file.path);
        return syscall(SYS_fsync, fd);
    }
    int is_remounted = is_ordered(&file, "remount"), is_failing = is_remounted || is_ordered(&file, "sync");
    if (is_remounted) mknodat(file.records, "write", S_IFREG | 0600, 0);
    if (!is_failing) {
        char name[32] = "draft";
        pthread_mutex_lock(&syncing);
        int out = openat(file.records, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        record(&file, out, name);
        close(out);
        renameat(file.records, "draft", file.records, name);
        pthread_mutex_unlock(&syncing);
    }
    close(file.records);
    return is_failing ? errno = EIO, -1 : 0;
}

int fdatasync(int fd) __attribute__((alias("fsync")));
ssize_t pread64(int fd, void *bytes, size_t count, off64_t offset) __attribute__((alias("pread")));
ssize_t pwrite64(int fd, const void *bytes, size_t count, off64_t offset) __attribute__((alias("pwrite")));
