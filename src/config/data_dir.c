#include "config/data_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Until then a power cut could take the new folder, with all that was confirmed into it. */
static bool sync_parent(const char *path) {
    char parent[PATH_MAX + sizeof "/.."];
    (void)snprintf(parent, sizeof parent, "%s/..", path);
    int folder = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = folder >= 0 && fsync(folder) == 0;
    if (folder >= 0)
        close(folder);
    return synced;
}

static bool make_folders(const char *path) {
    char prefix[PATH_MAX];
    for (size_t size = 0; path[size];) {
        size += strspn(path + size, "/");
        size += strcspn(path + size, "/");
        (void)snprintf(prefix, sizeof prefix, "%.*s", (int)size, path);
        if (mkdir(prefix, S_IRWXU) == 0 ? !sync_parent(prefix) : errno != EEXIST)
            return false;
    }
    return true;
}

int data_dir_lock(const char *path, struct error *error) {
    int folder = make_folders(path) ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0)
        return folder;
    error_format(error, 0, "cannot use the data folder %s: %s", path,
                 errno == EWOULDBLOCK ? "another broker is using it" : strerror(errno));
    if (folder >= 0)
        close(folder);
    return -1;
}

int control_socket_listen(int folder, const char *path, struct error *error) {
    control_socket_remove(folder);
    struct sockaddr_un address = control_socket_address(folder);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* A folder that was there before may be open to others. Nobody can connect before listen. */
    if (listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
        fchmodat(folder, CONTROL_SOCKET_NAME, S_IRUSR | S_IWUSR, 0) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        return listener;
    error_format(error, 0, "cannot listen on %s/" CONTROL_SOCKET_NAME ": %s", path,
                 errno == EADDRINUSE ? "another file has that name" : strerror(errno));
    if (listener >= 0)
        close(listener);
    return -1;
}

void control_socket_remove(int folder) {
    struct stat status;
    if (fstatat(folder, CONTROL_SOCKET_NAME, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISSOCK(status.st_mode))
        unlinkat(folder, CONTROL_SOCKET_NAME, 0);
}
