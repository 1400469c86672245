#include "cli/moonharectl_client.h"

#include <curl/curl.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/data_dir.h"

enum { CONNECT_SECONDS = 10, ANSWER_SECONDS = 120, ANSWER_BYTES_MAX = 64 * MIB };

static _Noreturn void exit_unreachable(const struct target *target, int cause) {
    if (target->url)
        errx(EXIT_FAILURE, "no broker is running at that URL: %s", strerror(cause));
    if (cause == ENOENT || cause == ECONNREFUSED)
        errx(EXIT_FAILURE,
             "no broker is running on the data folder %s; name its folder with "
             "--data-dir",
             target->data_dir);
    errx(EXIT_FAILURE, "cannot reach the broker in %s: %s", target->data_dir, strerror(cause));
}

/* Returns the descriptor of the folder, which must stay open during the call. */
static int aim_at_folder(CURL *curl, const struct target *target) {
    int folder = open(target->data_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        exit_unreachable(target, errno);
    struct sockaddr_un address = control_socket_address(folder);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, address.sun_path);
    return folder;
}

/* A URL without a user stands for guest. One with a path keeps it as a prefix. */
static CURLU *make_url(const char *base, const char *path) {
    CURLU *url = curl_url();
    CURLUcode status = curl_url_set(url, CURLUPART_URL, base, CURLU_GUESS_SCHEME);
    char *scheme = NULL;
    char *user = NULL;
    char *prefix = NULL;
    char *whole = NULL;
    curl_url_get(url, CURLUPART_SCHEME, &scheme, 0);
    if (status != CURLUE_OK || (strcmp(scheme, "http") != 0 && strcmp(scheme, "https") != 0))
        errx(EXIT_FAILURE, "--url must look like http://USER:PASSWORD@HOST:15672");
    if (curl_url_get(url, CURLUPART_USER, &user, 0) == CURLUE_NO_USER) {
        curl_url_set(url, CURLUPART_USER, "guest", 0);
        curl_url_set(url, CURLUPART_PASSWORD, "guest", 0);
    }
    if (curl_url_get(url, CURLUPART_PATH, &prefix, 0) != CURLUE_OK ||
        asprintf(&whole, "%s%s", prefix, prefix[strlen(prefix) - 1] == '/' ? path + 1 : path) < 0)
        errx(EXIT_FAILURE, "out of memory");
    curl_url_set(url, CURLUPART_PATH, whole, 0);
    free(whole);
    curl_free(prefix);
    curl_free(user);
    curl_free(scheme);
    return url;
}

static size_t collect(char *piece, size_t size, size_t count, void *stream) {
    return ftell(stream) < ANSWER_BYTES_MAX ? fwrite(piece, size, count, stream) : 0;
}

static struct answer perform(CURL *curl, const struct target *target) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (!stream)
        errx(EXIT_FAILURE, "out of memory");
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream);
    CURLcode outcome = curl_easy_perform(curl);
    (void)fclose(stream);

    long cause = 0;
    curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &cause);
    if (outcome == CURLE_COULDNT_CONNECT)
        exit_unreachable(target, cause ? (int)cause : ECONNREFUSED);
    if (outcome != CURLE_OK)
        errx(EXIT_FAILURE, "no answer from the broker: %s", curl_easy_strerror(outcome));
    struct answer answer = {.body = json_loadb(text, size, 0, NULL)};
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
    free(text);
    return answer;
}

struct answer client_call(const struct target *target, const char *method, const char *path,
                          long other_status) {
    CURL *curl = curl_easy_init();
    if (!curl)
        errx(EXIT_FAILURE, "cannot start libcurl");
    int folder = target->url ? -1 : aim_at_folder(curl, target);
    CURLU *url = make_url(target->url ? target->url : "http://localhost", path);
    curl_easy_setopt(curl, CURLOPT_CURLU, url);
    curl_easy_setopt(curl, CURLOPT_PROXY, ""); /* http_proxy must not get to see the password */
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)ANSWER_SECONDS);
    if (strcmp(method, "POST") == 0)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, "");
    struct answer answer = perform(curl, target);
    curl_easy_cleanup(curl);
    curl_url_cleanup(url);
    if (folder >= 0)
        close(folder);

    if (!json_is_object(answer.body))
        errx(EXIT_FAILURE, "the answer (HTTP %ld) is not a broker's", answer.status);
    if (answer.status == HTTP_OK || answer.status == other_status)
        return answer;
    (void)fprintf(stderr, "moonharectl: the broker answered HTTP %ld: ", answer.status);
    client_print_text(stderr, json_object_get(answer.body, "reason"));
    (void)fputc('\n', stderr);
    json_decref(answer.body);
    exit(EXIT_FAILURE);
}

void client_print_text(FILE *out, const json_t *string) {
    const char *text = json_is_string(string) ? json_string_value(string) : "?";
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool starts_c1 = at[0] == 0xC2 && at[1] < 0xA0; /* Jansson's strings are valid UTF-8 */
        (void)fputc(*at < ' ' || *at == 0x7F || starts_c1 ? ' ' : *at, out);
        at += starts_c1;
    }
}
