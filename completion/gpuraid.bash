# Bash completion for gpuraid. Commands and options come from its --help, and names from its file.
# shellcheck shell=bash

_gpuraid_offer() {
    local word
    while read -r word; do
        [[ $word != "$current"* ]] || COMPREPLY+=("$(printf %q "$word")")
    done
}

# With no ARRAY, the arrays in FILE; else that array's members.
_gpuraid_names() {
    awk -v array="${2-}" '
        /^[ \t]*\[/ {
            gsub(/[][\r]/, " ")
            name = tolower($1) == "array" ? $2 : ""
            if (array == "" && name != "") print name
        }
        array != "" && name == array && match(tolower($0), /^[ \t]*(data|parity|disk|spare)[0-9]+/) {
            print tolower(substr($0, 1, RLENGTH))
        }' <"$1"
} 2>/dev/null

_gpuraid() {
    local current=$2 previous=$3 file=/etc/gpuraid/gpuraid.conf help usage words=() i
    help=$("$1" --help 2>/dev/null)
    COMPREPLY=()

    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -c ]]; then
            file=${COMP_WORDS[++i]}
        elif [[ $help == *"  ${COMP_WORDS[i]} FILE"* ]]; then
            ((++i))
        elif [[ ${COMP_WORDS[i]} != -* ]]; then
            words+=("${COMP_WORDS[i]}")
        fi
    done
    if [[ $help == *"  $previous FILE"* ]]; then
        compopt -o default 2>/dev/null
        return 0
    fi
    ((${#words[@]} == 0)) || help=$("$1" "${words[0]}" --help 2>/dev/null)
    usage=${help%%$'\n'*}

    if [[ $current == -* ]]; then
        _gpuraid_offer < <(awk '/^  -/ {print $1}' <<<"$help")
    elif ((${#words[@]} == 0)); then
        _gpuraid_offer < <(awk '/^  [a-z]/ && $1 != "gpuraid" {print $1}' <<<"$help")
    elif [[ $usage == *PATH* ]]; then
        compopt -o default 2>/dev/null
    elif ((${#words[@]} == 1)) && [[ $usage == *ARRAY* ]]; then
        _gpuraid_offer < <(_gpuraid_names "$file")
    elif ((${#words[@]} == 2)) && [[ $usage == *FOLDER* && $previous != --export ]]; then
        compopt -o dirnames 2>/dev/null
    elif [[ $usage == *MEMBER* ]]; then
        _gpuraid_offer < <(_gpuraid_names "$file" "${words[1]}")
    fi
    return 0
}

complete -F _gpuraid gpuraid
