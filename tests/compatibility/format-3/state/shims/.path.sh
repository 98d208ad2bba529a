if [ -z "${TALLYGATE_SHIMS-}" ]; then
    _tallygate_shims=/home/user/state/shims
    case "$PATH" in "$_tallygate_shims":*) ;; *)
        PATH=":$PATH:"
        case "$PATH" in *:"$_tallygate_shims":*)
            PATH="${PATH%%:"$_tallygate_shims":*}:${PATH#*:"$_tallygate_shims":}" ;;
        esac
        export PATH="$_tallygate_shims${PATH%:}" ;;
    esac
    unset _tallygate_shims
    if [ -n "${ZSH_VERSION-}" ]; then
        _tallygate_path() { if [ -r /home/user/state/shims/.path.sh ]; then . /home/user/state/shims/.path.sh; fi; }
        autoload -Uz add-zsh-hook
        add-zsh-hook preexec _tallygate_path
        # By the time of preexec, a command's aliases have been expanded.
        add-zsh-hook precmd _tallygate_path
    elif [ -n "${BASH_VERSION-}" ]; then
        case "${PROMPT_COMMAND-}" in *'if [ -r /home/user/state/shims/.path.sh ]; then . /home/user/state/shims/.path.sh; fi'*) ;; *)
            PROMPT_COMMAND="${PROMPT_COMMAND-}
"'if [ -r /home/user/state/shims/.path.sh ]; then . /home/user/state/shims/.path.sh; fi' ;;
        esac
    fi
fi
for _tallygate_name in claude; do
    alias "$_tallygate_name" >/dev/null 2>&1 || continue
    _tallygate_alias=$(alias "$_tallygate_name")
    eval "_tallygate_alias=${_tallygate_alias#*=}"
    _tallygate_program=${_tallygate_alias%% *}
    case "$_tallygate_program" in
        '~/'* | '$HOME/'*) _tallygate_program=$HOME/${_tallygate_program#*/} ;;
    esac
    case "$_tallygate_program" in /*/"$_tallygate_name")
        if [ -x "$_tallygate_program" ]; then
            alias "$_tallygate_name="'command /home/user/state/shims/'"$_tallygate_name $_tallygate_alias"
        fi ;;
    esac
done
unset _tallygate_name _tallygate_alias _tallygate_program
