/* The guest's first process. It runs the commands in /jobs/0, /jobs/1, ... in turn, without
 * privilege, reports on each through the console and powers off.
 *
 * A job file holds a command's words, each ended by a NUL. A report is the line
 * "@@job WAIT_STATUS STDOUT_BYTES STDERR_BYTES" and then those bytes. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

enum { NOBODY = 65534, MAX_WORDS = 1024 };

static void must(int succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(127);
    }
}

static void mount_at(const char *type, const char *path)
{
    mkdir(path, 0755);
    must(mount(type, path, type, 0, NULL) == 0, path);
}

static void become(FILE *job, FILE *out, FILE *err)
{
    static char *words[MAX_WORDS + 1];
    int count = 0;
    for (char *word = NULL; getdelim(&word, &(size_t){0}, '\0', job) > 0; word = NULL) {
        must(count < MAX_WORDS, "too many words");
        words[count++] = word;
    }
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(fileno(out), STDOUT_FILENO);
    dup2(fileno(err), STDERR_FILENO);
    closefrom(STDERR_FILENO + 1);
    must(chdir("/tmp") == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0, "dropping privilege");
    execvp(words[0], words);
    must(0, words[0]);
}

static long size_of(FILE *file)
{
    fseek(file, 0, SEEK_END);
    return ftell(file);
}

static void print_and_close(FILE *file)
{
    rewind(file);
    for (int byte; (byte = getc(file)) != EOF;)
        putchar(byte);
    fclose(file);
}

static void run(FILE *job)
{
    FILE *out = tmpfile(), *err = tmpfile();
    must(out && err, "tmpfile");
    pid_t child = fork();
    must(child >= 0, "fork");
    if (child == 0)
        become(job, out, err);

    int status;
    must(waitpid(child, &status, 0) == child, "waitpid");
    printf("@@job %d %ld %ld\n", status, size_of(out), size_of(err));
    print_and_close(out);
    print_and_close(err);
    fflush(stdout);
}

int main(void)
{
    mount_at("proc", "/proc");
    mount_at("sysfs", "/sys");
    mount_at("devtmpfs", "/dev");
    mount_at("tmpfs", "/tmp");
    setenv("PATH", "/bin", 1);

    /* Output must reach the host byte for byte. */
    struct termios console;
    must(tcgetattr(STDOUT_FILENO, &console) == 0, "console");
    cfmakeraw(&console);
    tcsetattr(STDOUT_FILENO, TCSANOW, &console);

    for (int number = 0;; number++) {
        char path[32];
        snprintf(path, sizeof path, "/jobs/%d", number);
        FILE *job = fopen(path, "r");
        if (!job)
            break;
        run(job);
        fclose(job);
    }
    tcdrain(STDOUT_FILENO);
    return reboot(RB_POWER_OFF);
}
