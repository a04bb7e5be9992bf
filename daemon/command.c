#include "daemon/command.h"

#include "daemon/quantity.h"
#include "daemon/suggest.h"
#include "daemon/syntax.h"
#include "membership/array.h"
#include "membership/listed.h"

#include <strings.h>
#include <uuid/uuid.h>

struct parser {
    struct command *command;
    const struct syntax *syntax;
    size_t next; /* word */
    unsigned operands, options;
    struct error *error;
};

#define refuse(error, ...) error_set(error, OUTCOME_USAGE, __VA_ARGS__)

static int misused(const struct parser *parser, const char *problem, const char *word)
{
    return refuse(parser->error, "%s%.200s; usage: %s%s", problem, word, parser->syntax->name,
                  parser->syntax->arguments);
}

static const char *next_word(struct parser *parser)
{
    return json_string_value(json_array_get(parser->command->words, parser->next++));
}

static int take_verb(struct parser *parser)
{
    const char *name;

    do
        name = next_word(parser);
    while (name && !strcmp(name, "--json"));
    if (!name)
        return refuse(parser->error, "no command; `gpuraid --help` lists them");
    parser->syntax = syntax_find(name, parser->error);
    return parser->syntax ? 0 : -1;
}

static void add_member(struct command *command, const char *name, bool wipe)
{
    command->members[command->member_count++] = (struct named_member){name, wipe};
}

static bool take_bench_value(struct bench_options *bench, enum option option, const char *text)
{
    uint64_t value = 0;
    bool valid;

    if (option == OPTION_DATA) {
        valid = quantity_parse(text, QUANTITY_COUNT, 1, MAX_DATA, &value);
        bench->k = (unsigned)value;
    } else if (option == OPTION_PARITY) {
        valid = quantity_parse(text, QUANTITY_COUNT, 1, MAX_PARITY, &value);
        bench->m = (unsigned)value;
    } else if (option == OPTION_BLOCK_SIZE) {
        valid = quantity_parse(text, QUANTITY_BYTES, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE, &value) &&
                powerof2(value);
        bench->block_size = value;
    } else {
        valid = quantity_parse(text, QUANTITY_TIME, MILLISECOND, 60 * SECOND, &value);
        bench->duration = (int64_t)value;
    }
    return valid;
}

static int take_value(struct parser *parser, enum option option, const char *value)
{
    struct command *command = parser->command;
    uuid_t uuid;

    if (option == OPTION_WIPE || option == OPTION_CHANGED) {
        add_member(command, value, option == OPTION_WIPE);
    } else if (option == OPTION_TRACE) {
        command->trace_file = value;
        command->job.traced = command->bench.traced = true;
    } else if (option == OPTION_EXPORT) {
        command->export = value;
    } else if (option == OPTION_UUID) {
        if (uuid_parse(value, uuid))
            return refuse(parser->error, "\"%.200s\" is not a UUID; `status` shows the array's",
                          value);
        uuid_unparse_lower(uuid, command->job.uuid);
    } else if (!take_bench_value(&command->bench, option, value)) {
        return refuse(parser->error,
                      "\"%.200s\" is out of range: --data is 1 to 128, --parity 1 to 16, "
                      "--block-size a power of two from 4K to 1M, and --duration 1ms to 60s",
                      value);
    }
    return 0;
}

static int unknown_option(const struct parser *parser, const char *word)
{
    char name[200], problem[sizeof name + sizeof((struct suggestion *)0)->text];
    struct suggestion suggestion = {.word = name};

    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    syntax_suggest_option(parser->syntax, &suggestion);
    snprintf(problem, sizeof problem, "%s%s", name, suggestion.text);
    return misused(parser, "unknown option ", problem);
}

static int take_option(struct parser *parser, const char *word)
{
    unsigned option = syntax_option(parser->syntax, word);
    const char *value = strchr(word, '=');

    if (!option)
        return unknown_option(parser, word);
    if (option >= OPTION_UUID && parser->options & option)
        return misused(parser, "repeated option ", word);
    parser->options |= option;
    if (option < OPTION_WIPE)
        return value ? misused(parser, "no value belongs in ", word) : 0;
    value = value ? value + 1 : next_word(parser);
    return value ? take_value(parser, option, value) : misused(parser, "no value after ", word);
}

static int take_saved_id(struct parser *parser, const char *word)
{
    char *id = parser->command->job.saved_id;

    if (!*word || strlen(word) >= SAVED_ID_BYTES || strchr(word, '/'))
        return refuse(parser->error, "\"%.200s\" is not an ID; `saved` lists them", word);
    memcpy(id, word, strlen(word) + 1);
    return 0;
}

static int take_operand(struct parser *parser, const char *word)
{
    struct command *command = parser->command;

    if (parser->operands++ == parser->syntax->most)
        return misused(parser, "one word too many: ", word);
    if (parser->syntax->verb == VERB_EXAMINE)
        command->paths[command->path_count++] = word;
    else if (!command->array)
        command->array = word;
    else if (parser->syntax->verb == VERB_LOST_FILES)
        command->folder = word;
    else if (parser->syntax->job == JOB_PUT_BACK)
        return take_saved_id(parser, word);
    else
        add_member(command, word, false);
    return 0;
}

static int finish(struct parser *parser)
{
    struct command *command = parser->command;
    const struct syntax *syntax = parser->syntax;

    command->name = syntax->name;
    command->verb = syntax->verb;
    command->control = syntax->control;
    command->background = parser->options & OPTION_BACKGROUND;
    command->watch = parser->options & OPTION_WATCH;
    command->as_metrics = syntax->as_metrics;
    command->job.kind = syntax->job;
    command->job.dry_run = parser->options & OPTION_DRY_RUN;
    command->job.repair = parser->options & OPTION_REPAIR;
    command->job.accept_lost = parser->options & OPTION_ACCEPT_LOST;
    command->job.no_save = parser->options & OPTION_NO_SAVE;
    if (parser->operands < syntax->least)
        return misused(parser, "a word is missing", "");
    if (syntax->job == JOB_DESTROY && !(parser->options & OPTION_UUID))
        return misused(parser, "confirm with the array's UUID, which `status` shows", "");
    if (syntax->job == JOB_SCRUB && command->member_count && !command->job.repair)
        return misused(parser, "members are named only with ", "--repair");
    if (syntax->job == JOB_SCRUB && command->job.no_save && !command->job.repair)
        return misused(parser, "--no-save applies only with ", "--repair");
    if (command->job.accept_lost && !command->member_count)
        return misused(parser, "--accept-lost applies to the members named with ", "--changed");
    if (command->background && command->trace_file)
        return misused(parser, "--trace needs the job's result, so it excludes ", "--background");
    if (!command->bench.k != !command->bench.m)
        return misused(parser, "--data and --parity go together", "");
    return 0;
}

static int parse(struct command *command, struct error *error)
{
    struct parser parser = {.command = command, .error = error};
    bool options_ended = false;

    if (json_array_size(command->words) > MAX_WORDS)
        return refuse(error, "the request has more than %d words", MAX_WORDS);
    if (take_verb(&parser) || !parser.syntax)
        return -1;
    for (const char *word; (word = next_word(&parser));) {
        if (!options_ended && !strcmp(word, "--"))
            options_ended = true;
        else if (!options_ended && *word == '-' ? take_option(&parser, word)
                                                : take_operand(&parser, word))
            return -1;
    }
    return finish(&parser);
}

/* Takes over `words`, an array of strings. */
static struct command *command_new(json_t *words, struct error *error)
{
    struct command *command = NEW(struct command, 1);

    command->words = words;
    command->bench = (struct bench_options){.block_size = 64 * KIB, .duration = SECOND};
    if (!parse(command, error))
        return command;
    command_free(command);
    return NULL;
}

struct command *command_from_words(char *const *words, unsigned count, struct error *error)
{
    json_t *array = json_array();

    /* A path need not be UTF-8. */
    for (unsigned i = 0; i < count; i++)
        json_array_append_new(array, json_string_nocheck(words[i]));
    return command_new(array, error);
}

static json_t *split_words(const char *line)
{
    json_t *words = json_array();

    for (size_t length; *(line += strspn(line, " \t\r")); line += length) {
        length = strcspn(line, " \t\r");
        json_array_append_new(words, json_stringn_nocheck(line, length));
    }
    return words;
}

static json_t *load_words(const char *line, struct error *error)
{
    json_error_t problem;
    json_t *words = json_loads(line, 0, &problem);

    if (!words) {
        refuse(error, "the request is not valid JSON: %s", problem.text);
        return NULL;
    }
    for (size_t i = 0; i < json_array_size(words); i++) {
        if (!json_is_string(json_array_get(words, i))) {
            refuse(error, "a JSON request is an array of strings");
            json_decref(words);
            return NULL;
        }
    }
    return words;
}

/* Jansson recurses for each bracket, and a fiber's stack is small. */
static bool is_too_nested(const char *line)
{
    unsigned brackets = 0;

    for (; *line; line++)
        brackets += *line == '[' || *line == '{';
    return brackets > 128;
}

struct command *command_from_line(const char *line, size_t length, struct error *error)
{
    if (length > MAX_REQUEST_BYTES) {
        refuse(error, "the request is longer than the limit of 16 KiB");
        return NULL;
    }

    char *text = must(strndup(line, length));
    char first = text[strspn(text, " \t\r")];
    json_t *words = NULL;

    if (strlen(text) != length)
        refuse(error, "the request holds a NUL byte");
    else if (first == '{' || is_too_nested(text))
        refuse(error, "a JSON request is an array of strings");
    else
        words = first == '[' ? load_words(text, error) : split_words(text);
    free(text);
    return words ? command_new(words, error) : NULL;
}

void command_free(struct command *command)
{
    json_decref(command->words);
    free(command);
}

int command_bind(struct command *command, const struct supervisor *supervisor, struct error *error)
{
    const struct array *array = supervisor_array(supervisor);
    struct job_request *job = &command->job;

    for (unsigned i = 0; i < command->member_count; i++) {
        const struct named_member *member = &command->members[i];
        int path = listed_path_of(array, member->name);

        if (path < 0)
            return refuse(error,
                          "array %s has no member \"%.200s\"; a member's name is its key, such as "
                          "data1, parity1 or disk1",
                          command->array, member->name);
        (member->wipe ? job->wipe : job->named)[path] = true;
    }
    job->as_listed = true;
    return 0;
}
