# shellcheck shell=bash
# Commands and flags come from the program. Anything else is completed as a file.
_quoll() {
  local word=${COMP_WORDS[COMP_CWORD]} command=serve name
  COMPREPLY=()
  if ((COMP_CWORD > 1)); then
    [[ $word == -* ]] || return 0
    [[ ${COMP_WORDS[1]} == -* ]] || command=${COMP_WORDS[1]}
  fi
  while read -r name; do
    if [[ $name == "$word"* && ($word == -* || $name != -*) ]]; then COMPREPLY+=("$name"); fi
  done < <(quoll "$command" --help-names 2>/dev/null)
}
complete -o default -F _quoll quoll
