# shellcheck shell=bash
# Bash completion for ebbtrain. It reads the command's own help, and so knows every flag.

_ebbtrain() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} words
    local program=${COMP_WORDS[0]} command=${COMP_WORDS[1]}
    if ((COMP_CWORD == 1)); then
        words=$("$program" --help | awk '$1 == "ebbtrain" && /^  / { print $2 }' | sort -u)
    elif [[ $before == job ]] && ((COMP_CWORD == 2)); then
        words=$("$program" job --help | sed -n 's/^  \(ebbtrain job \)\{0,1\}\([a-z]\{2,\}\) .*/\2/p')
    elif [[ $word == -* ]]; then
        # After `job submit --` come the arguments of `train`.
        [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" -- "* ]] && command=train
        words=$("$program" "$command" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u)
    elif [[ $before == pull || ${COMP_LINE:0:COMP_POINT} =~ [\ =]hf:[^\ ]*$ ]]; then
        # The models in the hub's cache. Bash ends a word at the colon, so hf: is no part of it.
        local hub=${HF_HUB_CACHE:-${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}/hub}
        words=$(compgen -G "$hub/models--*" | sed -nE 's|.*/models--([[:alnum:]._-]+)--([[:alnum:]._-]+)$|\1/\2|p')
        word=${word#:}
    else
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _ebbtrain ebbtrain
