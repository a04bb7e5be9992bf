/*
 * iniparser reads the values, but it silently misreads some lines in ways that could select the
 * wrong disk: it keeps the last of two equal keys, cuts a path at '#', and joins a line that ends
 * in '\' to the next. So a strict pass comes first, and hands it only lines with one meaning.
 */
#include "daemon/ini.h"

#include "runtime/util.h"

#include <ctype.h>
#include <errno.h>
#include <iniparser/iniparser.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/mman.h>

#define BLANKS " \t"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct pass {
    struct ini *ini;
    FILE *clean; /* for iniparser; a section is named by its line, which keeps names out of it */
    unsigned line;
};

int error_at(struct error *error, const char *file, unsigned line, const char *format, ...)
{
    char cause[sizeof error->text];
    va_list args;

    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    return error_set(error, OUTCOME_USAGE, "%s:%u: %s", file, line, cause);
}

#define refuse(pass, error, ...) error_at(error, (pass)->ini->file, (pass)->line, __VA_ARGS__)

/* The length of the blank that starts `text`, or 0. Text pasted from a page has no-break spaces. */
static size_t blank_length(const char *text)
{
    return !strncmp(text, NO_BREAK_SPACE, 2) ? 2 : *text && strchr(BLANKS, *text);
}

static char *trim(char *text)
{
    while (blank_length(text))
        text += blank_length(text);

    char *end = text;

    for (char *c = text; *c;) {
        if (blank_length(c))
            c += blank_length(c);
        else
            end = ++c;
    }
    *end = '\0';
    return text;
}

static bool is_comment_or_empty(const char *text)
{
    return strchr("#;", text[strspn(text, BLANKS)]);
}

/* Zero-width spaces and marks of direction come along when a path is copied from a page. */
static bool ends_invisibly(const char *value)
{
    static const char *const marks[] = {"\u200b", "\u200e", "\u200f", "\u2060", BYTE_ORDER_MARK};
    const char *last = value + strlen(value) - MIN(strlen(value), strlen(BYTE_ORDER_MARK));

    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (!strcmp(last, marks[i]))
            return true;
    return false;
}

/* Cuts the comment off a value. Returns what is ambiguous about it, or NULL. */
static const char *cut_comment(char *value)
{
    if (*value == '"' || *value == '\'') {
        char *close = strchr(value + 1, *value);

        if (!close)
            return "the quote is not closed";
        if (!is_comment_or_empty(close + 1))
            return "there is text after the closing quote";
        close[1] = '\0';
        return strchr(value, '\\') ? "a backslash cannot stand inside quotes" : NULL;
    }

    /* U+2000 to U+203F: invisible marks, and the curly quotes that editors put in. */
    if (!strncmp(value, "\xe2\x80", 2))
        return "the value starts with a curly quote or an invisible character; type it again";

    char *mark = value + strcspn(value, "#;");

    if (*mark && mark != value && !(isblank((unsigned char)mark[-1]) && strchr(BLANKS, mark[1])))
        return "'#' or ';' may start a comment or belong to the value; put spaces around it for a "
               "comment, or else quotes around the value";
    *mark = '\0';
    trim(value);
    if (*value && value[strlen(value) - 1] == '\\')
        return "a value cannot end in a backslash or go on in the next line";
    return ends_invisibly(value) ? "the value ends with an invisible character; type it again"
                                 : NULL;
}

static int add_entry(struct pass *pass, const char *name, bool setting, struct error *error)
{
    struct ini *ini = pass->ini;

    if (ini->count == MAX_INI_ENTRIES)
        return refuse(pass, error, "more than %d settings", MAX_INI_ENTRIES);
    ini->entries[ini->count++] = (struct ini_entry){
        .line = pass->line,
        .name = must(strdup(name)),
        .value = setting ? must(strdup("")) : NULL,
    };
    return 0;
}

static int take_heading(struct pass *pass, char *text, struct error *error)
{
    char *close = strchr(text, ']');

    if (!close || !is_comment_or_empty(close + 1))
        return refuse(pass, error, "a heading is [daemon] or [array NAME], alone on its line");
    *close = '\0';
    if (add_entry(pass, trim(text + 1), false, error))
        return -1;
    fprintf(pass->clean, "[%u]\n", pass->line);
    return 0;
}

static int take_setting(struct pass *pass, char *text, struct error *error)
{
    const struct ini *ini = pass->ini;
    char *value = text;
    char *key = trim(strsep(&value, "="));

    if (!value || !*key)
        return refuse(pass, error, "expected KEY = VALUE, a [heading] or a comment");
    for (char *c = key; *c; c++) {
        if (!isalnum((unsigned char)*c) && *c != '_' && *c != '-')
            return refuse(pass, error, "\"%.80s\" is not a key: those have only a-z, 0-9 and _",
                          key);
        *c = (char)tolower((unsigned char)*c);
    }
    if (!ini->count)
        return refuse(pass, error, "%.80s stands before any [daemon] or [array NAME]", key);
    for (const struct ini_entry *entry = &ini->entries[ini->count - 1]; entry->value; entry--)
        if (!strcmp(entry->name, key))
            return refuse(pass, error, "%s is repeated; it was set on line %u", key, entry->line);

    value = trim(value);

    const char *problem = cut_comment(value);

    if (problem)
        return refuse(pass, error, "%.80s: %s", key, problem);
    if (strlen(key) + strlen(value) > MAX_LINE_BYTES)
        return refuse(pass, error, "the setting is longer than %d bytes", MAX_LINE_BYTES);
    if (add_entry(pass, key, true, error))
        return -1;
    fprintf(pass->clean, "%s = %s\n", key, value);
    return 0;
}

static int take_line(struct pass *pass, char *text, size_t length, struct error *error)
{
    if (strlen(text) != length)
        return refuse(pass, error, "a NUL byte; if this is UTF-16, save the file as UTF-8");

    /* Files that are joined bring one each. */
    if (starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    text = trim(text);
    if (is_comment_or_empty(text))
        return 0;
    for (const char *c = text; *c; c++)
        if (iscntrl((unsigned char)*c) && *c != '\t')
            return refuse(pass, error, "a control character (0x%02x)", (unsigned)*c);
    return *text == '[' ? take_heading(pass, text, error) : take_setting(pass, text, error);
}

static int take_lines(struct pass *pass, const char *text, const char *end, struct error *error)
{
    char *line = NEW(char, (size_t)(end - text) + 1);
    struct error later;
    int result = 0;

    for (pass->line = 1; text < end; pass->line++) {
        size_t length = 0;

        while (text < end && *text != '\n' && *text != '\r')
            line[length++] = *text++;
        line[length] = '\0';
        if (text < end)
            text += end - text > 1 && !memcmp(text, "\r\n", 2) ? 2 : 1;
        if (take_line(pass, line, length, result ? &later : error))
            result = -1;
    }
    free(line);
    return result;
}

static int read_values(struct ini *ini, FILE *clean)
{
    char name[MAX_LINE_BYTES + 32];
    unsigned section = 0;

    /* Before 4.2, iniparser loads only by name. */
    snprintf(name, sizeof name, "/proc/self/fd/%d", fileno(clean));

    dictionary *values = fflush(clean) ? NULL : iniparser_load(name);

    if (!values)
        return -1;
    for (struct ini_entry *entry = ini->entries; entry < ini->entries + ini->count; entry++) {
        if (!entry->value) {
            section = entry->line;
            continue;
        }
        snprintf(name, sizeof name, "%u:%s", section, entry->name);
        free(entry->value);
        entry->value = must(strdup(iniparser_getstring(values, name, "")));
    }
    iniparser_freedict(values);
    return 0;
}

int ini_parse(struct ini *ini, const char *file, const char *text, size_t length,
              struct error *error)
{
    struct pass pass = {.ini = ini, .clean = fdopen(memfd_create("ini", MFD_CLOEXEC), "w")};

    *ini = (struct ini){.file = file, .entries = NEW(struct ini_entry, MAX_INI_ENTRIES)};
    if (!pass.clean)
        return error_fail(error, "%s: no scratch file to parse it in: %s", file, strerror(errno));

    int result = take_lines(&pass, text, text + length, error);

    if (read_values(ini, pass.clean))
        result = error_fail(error, "%s: iniparser cannot load it; is /proc mounted?", file);
    fclose(pass.clean);
    return result;
}

void ini_free(struct ini *ini)
{
    for (unsigned i = 0; i < ini->count; i++) {
        free(ini->entries[i].name);
        free(ini->entries[i].value);
    }
    free(ini->entries);
}
