/* Preloaded into the programs of an extension's build on 64-bit Linux. It appends these records to the file LOG,
 * each with a zero byte at its end, and reads.py reads them:
 *
 *   open STAMP PATH   a file or folder was opened or run      start PID   this library runs in that process
 *   look STAMP PATH   only its status was asked for           exec PID    the process is becoming another program
 *                                                             spawn PID   the process was made for another program
 *
 * STAMP is the inode and the time of its last change, or "-" if nothing is there.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Files are reached through system calls here, since the C library's names lead to the wrappers below. */
static void append(const char *record) {
  long log = syscall(SYS_openat, AT_FDCWD, LOG, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (log >= 0) {
    syscall(SYS_write, log, record, strlen(record) + 1);
    syscall(SYS_close, log);
  }
}

static void note_process(const char *kind, long pid) {
  int saved = errno;
  char record[40];
  snprintf(record, sizeof record, "%s %ld", kind, pid);
  append(record);
  errno = saved;
}

static void note_path(const char *kind, int folder, const char *path) {
  if (!path || !*path) return;
  int saved = errno;
  char base[PATH_MAX + 1] = "", stamp[64] = "-", record[2 * PATH_MAX + 80];
  if (*path != '/') {
    char link[40] = "/proc/self/cwd";
    if (folder != AT_FDCWD) snprintf(link, sizeof link, "/proc/self/fd/%d", folder);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, base, PATH_MAX - 1);
    if (length > 0) base[length] = '/';
  }
  struct stat status;
  if (!syscall(SYS_newfstatat, folder, path, &status, 0)) {
    long long changed = status.st_ctim.tv_sec * 1000000000LL + status.st_ctim.tv_nsec;
    snprintf(stamp, sizeof stamp, "%lu:%lld", (unsigned long)status.st_ino, changed);
  }
  snprintf(record, sizeof record, "%s %s %s%s", kind, stamp, base, path);
  append(record);
  errno = saved;
}

/* A bare name is searched for, so a program that appears anywhere on PATH may change the build. */
static void note_program(const char *name) {
  if (strchr(name, '/')) {
    note_path("open", AT_FDCWD, name);
    return;
  }
  for (const char *rest = getenv("PATH"); rest && *rest;) {
    char candidate[PATH_MAX];
    int length = strcspn(rest, ":");
    snprintf(candidate, sizeof candidate, "%.*s/%s", length, rest, name);
    note_path("look", AT_FDCWD, candidate);
    rest += length + (rest[length] == ':');
  }
}

/* ctypes.util.find_library runs this, also while torch is imported. Nothing can be preloaded into it, but all that it
 * reads is known. */
static int lists_libraries(const char *program, char *const *words) {
  if (strcmp(program, "/sbin/ldconfig") || !words || !words[0] || !words[1]) return 0;
  if (strcmp(words[1], "-p") || words[2]) return 0;
  note_path("open", AT_FDCWD, "/etc/ld.so.cache");
  return 1;
}

static void note_exec(const char *program, char *const *words) {
  note_program(program);
  if (!lists_libraries(program, words)) note_process("exec", getpid());
}

static void note_spawn(const pid_t *pid, const char *program, char *const *words) {
  if (pid && !lists_libraries(program, words)) note_process("spawn", *pid);
}

static int note_library(struct dl_phdr_info *library, size_t size, void *unused) {
  if (strchr(library->dlpi_name, '/')) note_path("open", AT_FDCWD, library->dlpi_name);
  return 0;
}

/* The loader opens files by itself. At the end, those of dlopen are among them. */
__attribute__((destructor)) static void note_libraries(void) { dl_iterate_phdr(note_library, NULL); }

__attribute__((constructor)) static void start(void) {
  char program[PATH_MAX] = "";
  syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, PATH_MAX - 1);
  note_process("start", getpid());
  note_path("open", AT_FDCWD, program);
  note_libraries();
}

/* Each of these functions takes up to six integers or pointers, all in registers, so one prototype serves. */
typedef long Function(long, long, long, long, long, long);
#define WRAP(name, before, after)                                                  \
  Function wrap_##name __asm__(#name);                                             \
  long wrap_##name(long a, long b, long c, long d, long e, long f) {               \
    static Function *next;                                                         \
    if (!next && !(next = (Function *)dlsym(RTLD_NEXT, #name))) {                  \
      errno = ENOSYS;                                                              \
      return -1;                                                                   \
    }                                                                              \
    before;                                                                        \
    long result = next(a, b, c, d, e, f);                                          \
    after;                                                                         \
    return result;                                                                 \
  }
#define USES(name, kind, folder, path) WRAP(name, note_path(kind, folder, (char *)path), )
#define USES_64(name, kind, folder, path) USES(name, kind, folder, path) USES(name##64, kind, folder, path)
#define EXECS(name) WRAP(name, note_exec((char *)a, (char **)b), note_process("start", getpid()))
#define SPAWNS(name) \
  WRAP(name, note_program((char *)b), if (!(int)result) note_spawn((pid_t *)a, (char *)b, (char **)e))

USES_64(open, "open", AT_FDCWD, a)
USES_64(openat, "open", a, b)
USES_64(fopen, "open", AT_FDCWD, a)
USES_64(freopen, "open", AT_FDCWD, a)
USES_64(scandir, "open", AT_FDCWD, a)
USES(opendir, "open", AT_FDCWD, a)
USES(__open_2, "open", AT_FDCWD, a)
USES(__open64_2, "open", AT_FDCWD, a)
USES(__openat_2, "open", a, b)
USES(__openat64_2, "open", a, b)
USES_64(stat, "look", AT_FDCWD, a)
USES_64(lstat, "look", AT_FDCWD, a)
USES_64(fstatat, "look", a, b)
USES_64(__xstat, "look", AT_FDCWD, b)
USES_64(__lxstat, "look", AT_FDCWD, b)
USES_64(__fxstatat, "look", b, c)
USES(statx, "look", a, b)
USES(access, "look", AT_FDCWD, a)
USES(eaccess, "look", AT_FDCWD, a)
USES(euidaccess, "look", AT_FDCWD, a)
USES(faccessat, "look", a, b)
EXECS(execv)
EXECS(execve)
EXECS(execvp)
EXECS(execvpe)
SPAWNS(posix_spawn)
SPAWNS(posix_spawnp)
