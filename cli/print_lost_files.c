#include "cli/print_lost_files.h"

#include "cli/format.h"
#include "cli/print_text.h"
#include "daemon/text/text.h"

static void print_file(const json_t *file)
{
    long long lost = integer_at(file, "lost_bytes");
    long long undecided = integer_at(file, "undecided_bytes");

    fputs(json_is_true(json_object_get(file, "folder")) ? "  folder" : "  file", stdout);
    if (lost)
        printf(", %lld bytes lost", lost);
    if (undecided)
        printf(", %lld bytes undecided", undecided);
    print_line(": ", text_at(file, "quoted"));
}

static void print_unsearched(const json_t *file)
{
    printf("  not searched (%s)", text_at(file, "cause"));
    print_line(": ", text_at(file, "quoted"));
}

static void print_part(const json_t *part)
{
    if (text_is(part, "holds", "file"))
        return;
    printf("  %s: ", text_at(part, "state"));
    print_text(text_at(part, "member"), 0);
    printf(", %lld bytes at offset %lld: %s\n", integer_at(part, "length"),
           integer_at(part, "offset"),
           text_is(part, "holds", "free")       ? "free space"
           : text_is(part, "holds", "metadata") ? "the filesystem's own metadata"
           : text_is(part, "holds", "outside")  ? "outside this filesystem"
                                                : "cannot tell");
}

static void print_remark(const json_t *text)
{
    print_line("  note: ", json_string_value(text) ?: "");
}

void print_lost_files(const json_t *reply)
{
    size_t count = json_array_size(json_object_get(reply, "files"));
    bool complete = json_is_true(json_object_get(reply, "complete"));

    print_name(reply, "array");
    if (count)
        printf("%s in lost or undecided ranges%s", format_count((long long)count, "file").text,
               complete ? "" : ", and perhaps more");
    else
        fputs(complete ? "no file is in a lost or undecided range"
                       : "cannot tell whether any file is hit",
              stdout);
    fputs(", on ", stdout);
    print_text(text_at(reply, "member"), 0);
    print_line(" under ", text_at(reply, "folder"));
    print_each(reply, "files", print_file);
    print_each(reply, "unsearched", print_unsearched);
    print_each(reply, "ranges", print_part);
    print_each(reply, "notes", print_remark);
}

void print_lost_files_hint(const json_t *object, const char *array)
{
    if (!json_array_size(json_object_get(object, "lost")) &&
        !json_array_size(json_object_get(object, "undecided")))
        return;

    char *word = NEW(char, SHELL_WORD_BYTES(strlen(array)));

    quote_for_shell(word, array);
    fputs("  to name the files there: gpuraid lost-files ", stdout);
    print_text(word, 0);
    puts(" FOLDER");
    free(word);
}
