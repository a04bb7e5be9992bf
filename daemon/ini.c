/*
 * iniparser parses the settings. It is given one line at a time, because from a whole file it keeps
 * no line numbers, merges repeated keys and sections, and returns nothing if one line is bad. The
 * checks here refuse what it would silently misread, which could select the wrong disk. Headings
 * do not go through it: it folds an array's name to lower case, and allows no comment after one.
 */
#include "daemon/ini.h"

#include "runtime/util.h"

#include <ctype.h>
#include <iniparser/iniparser.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#define PARSED_BYTES (MAX_LINE_BYTES + 16) /* of a line; iniparser fails at 1024 */
#define BLANKS " \t"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct pass {
    struct ini *ini;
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

static char *skip_blanks(char *text)
{
    while (blank_length(text))
        text += blank_length(text);
    return text;
}

static char *trim(char *text)
{
    char *end = text = skip_blanks(text);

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

/* iniparser overlooks a missing quote and what follows one. Its versions differ on backslashes. */
static const char *check_quoted(const char *written)
{
    const char *close = strchr(written + 1, *written);

    if (!close)
        return "the quote is not closed";
    if (!is_comment_or_empty(close + 1))
        return "there is text after the closing quote";
    return memchr(written, '\\', (size_t)(close - written))
               ? "a backslash cannot stand inside quotes"
               : NULL;
}

/* iniparser ends a value at any '#' or ';', even inside a path. `rest` is what it left unread. */
static const char *check_unquoted(const char *value, const char *rest)
{
    /* U+2000 to U+203F: invisible marks, and the curly quotes that editors put in. */
    if (starts_with(value, "\xe2\x80"))
        return "the value starts with a curly quote or an invisible character; type it again";
    if (*value && *rest && !(isblank((unsigned char)rest[-1]) && strchr(BLANKS, rest[1])))
        return "'#' or ';' may start a comment or belong to the value; put spaces around it for a "
               "comment, or else quotes around the value";
    if (*value && value[strlen(value) - 1] == '\\')
        return "a value cannot end in a backslash or go on in the next line";
    return ends_invisibly(value) ? "the value ends with an invisible character; type it again"
                                 : NULL;
}

/* Returns a dictionary of one entry, ":key", or NULL. A long line is cut short, though not inside
 * a no-break space. The final ';' keeps iniparser from taking a backslash for a continuation. */
static dictionary *parse_setting(const char *key, const char *written)
{
    int key_bytes = strnlen(key, MAX_LINE_BYTES + 1);
    int bytes = strnlen(written, PARSED_BYTES - key_bytes);
    int fd = memfd_create("ini", MFD_CLOEXEC);
    dictionary *parsed = NULL;
    char path[32];

    if (fd < 0)
        return NULL;
    bytes -= written[bytes] == NO_BREAK_SPACE[1];
    /* Before 4.2, iniparser loads only by name. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (dprintf(fd, "%.*s=%.*s;\n", key_bytes, key, bytes, written) > 0)
        parsed = iniparser_load(path);
    close(fd);
    return parsed;
}

static int add_entry(struct pass *pass, const char *name, const char *value, struct error *error)
{
    struct ini *ini = pass->ini;

    if (ini->count == MAX_INI_ENTRIES)
        return refuse(pass, error, "more than %d settings", MAX_INI_ENTRIES);
    ini->entries[ini->count++] =
        (struct ini_entry){pass->line, must(strdup(name)), value ? must(strdup(value)) : NULL};
    return 0;
}

static int take_heading(struct pass *pass, char *text, struct error *error)
{
    char *name = strsep(&text, "]") + 1;

    if (!text || !is_comment_or_empty(text))
        return refuse(pass, error, "a heading is [daemon] or [array NAME], alone on its line");
    return add_entry(pass, trim(name), NULL, error);
}

/* `key` and `value` are what iniparser made of the line, and `written` is what follows its '='. */
static int take_parsed(struct pass *pass, const char *key, char *value, char *written,
                       struct error *error)
{
    const struct ini *ini = pass->ini;
    bool quoted = *written == '"' || *written == '\'';
    const char *rest = quoted ? "" : skip_blanks(written + strlen(trim(value)));

    if (!ini->count)
        return refuse(pass, error, "%.80s stands before any [daemon] or [array NAME]", key);
    for (const struct ini_entry *entry = &ini->entries[ini->count - 1]; entry->value; entry--)
        if (!strcmp(entry->name, key))
            return refuse(pass, error, "%s is repeated; it was set on line %u", key, entry->line);

    bool cut_short = !is_comment_or_empty(rest);
    const char *problem = quoted ? check_quoted(written) : check_unquoted(value, rest);

    if (problem && !cut_short)
        return refuse(pass, error, "%.80s: %s", key, problem);
    if (cut_short || strlen(key) + strlen(value) + 2 * quoted > MAX_LINE_BYTES)
        return refuse(pass, error, "the setting is longer than %d bytes", MAX_LINE_BYTES);
    return add_entry(pass, key, value, error);
}

/* iniparser takes anything for a key, and does not know no-break spaces for blanks. */
static int take_setting(struct pass *pass, char *text, struct error *error)
{
    const char *key = trim(strsep(&text, "="));

    if (!text || !*key)
        return refuse(pass, error, "expected KEY = VALUE, a [heading] or a comment");
    for (const char *c = key; *c; c++)
        if (!isalnum((unsigned char)*c) && *c != '_' && *c != '-')
            return refuse(pass, error, "\"%.80s\" is not a key: those have only a-z, 0-9 and _",
                          key);
    text = skip_blanks(text);

    dictionary *parsed = parse_setting(key, text);

    if (!parsed)
        return error_fail(error, "%s: iniparser cannot load it; is /proc mounted?",
                          pass->ini->file);

    int result = take_parsed(pass, parsed->key[0] + 1, parsed->val[0], text, error);

    iniparser_freedict(parsed);
    return result;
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

int ini_parse(struct ini *ini, const char *file, const char *text, size_t size, struct error *error)
{
    const char *end = text + size;
    char *line = NEW(char, size + 1);
    struct pass pass = {.ini = ini};
    struct error later;
    int result = 0;

    *ini = (struct ini){.file = file, .entries = NEW(struct ini_entry, MAX_INI_ENTRIES)};
    for (pass.line = 1; text < end; pass.line++) {
        size_t length = 0;

        while (text < end && *text != '\n' && *text != '\r')
            line[length++] = *text++;
        line[length] = '\0';
        if (text < end)
            text += end - text > 1 && !memcmp(text, "\r\n", 2) ? 2 : 1;
        if (take_line(&pass, line, length, result ? &later : error))
            result = -1;
    }
    free(line);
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
