"""The line in a shell's start-up file that puts the shims on PATH, and the scripts that it reads."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from supervisor.config.planning.shims import real_programs
from supervisor.config.state.home import write_whole

_COMMENT = "# Tallygate meters your coding agents. `tallygate init --undo` removes these two lines."
_OUR_LINES = re.compile(
    rb"(?:\r?\n)?" + re.escape(_COMMENT.encode()) + rb"\r?\n(?:.*\.path\.(?:sh|fish).*\n?)?"
)
_FOR_SH, _FOR_FISH = ".path.sh", ".path.fish"


def startup_files(environment: Mapping[str, str]) -> list[Path]:
    """Those of the user's shell, and of each other shell that they have set up.

    A login's file is among them, because it often puts `~/.local/bin` first after it has read the other.
    """
    home = Path.home()
    zsh = Path(environment.get("ZDOTDIR") or home)
    fish = Path(environment.get("XDG_CONFIG_HOME") or home / ".config") / "fish"
    # Bash reads only the first of these that exists.
    logins = [home / name for name in (".bash_profile", ".bash_login", ".profile")]
    login = next((each for each in logins if each.exists()), logins[-1])
    by_shell = {
        "bash": [home / ".bashrc", login],
        "zsh": [zsh / ".zshrc", zsh / ".zprofile"],
        "fish": [fish / "config.fish"],
    }
    own = by_shell.get(Path(environment.get("SHELL") or "bash").name, [logins[-1]])
    others = [each for files in by_shell.values() for each in files if each.exists()]
    return list(dict.fromkeys(each.absolute() for each in (*own, *others)))


def line_for(file: Path, shims: Path) -> str:
    if file.suffix == ".fish":
        script = _fish_quoted(shims / _FOR_FISH)
        return f"if test -r {script}; source {script}; end"
    script = shlex.quote(str(shims / _FOR_SH))
    return f"if [ -r {script} ]; then . {script}; fi"


def has_line(file: Path, shims: Path) -> bool:
    return os.fsencode(f"\n{line_for(file, shims)}") in _content(file)


def add_line(file: Path, shims: Path) -> None:
    remove_line(file)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as opened:
        opened.write(os.fsencode(f"\n{_COMMENT}\n{line_for(file, shims)}\n"))


def remove_line(file: Path) -> None:
    """The rest of the file keeps every byte, and the file its mode."""
    content = _content(file)

    def joint(found: re.Match[bytes]) -> bytes:
        before, after = content[: found.start()], content[found.end() :]
        return b"\n" if before and after and not before.endswith(b"\n") else b""

    if (rest := _OUR_LINES.sub(joint, content)) != content:
        mode = file.stat().st_mode
        write_whole(file, rest)
        file.chmod(mode)


def aliases_past_the_shims(file: Path, names: list[str]) -> list[str]:
    """The agents whose names are aliases for a path that `_through_shims` does not lead to a shim."""
    return [name for name in names if not all(_is_led(file, name, each) for each in _aliased(file, name))]


def aliased_programs(name: str, environment: Mapping[str, str]) -> Iterator[str]:
    """The paths that aliases give for an agent, which need not be on PATH at all."""
    for file in startup_files(environment):
        for path in _aliased(file, name):
            if _is_led(file, name, path):
                yield from real_programs(os.path.expanduser(path.replace("$HOME/", "~/", 1)), None)


def _aliased(file: Path, name: str) -> list[str]:
    text = os.fsdecode(_content(file))
    return re.findall(rf"(?m)^\s*alias {re.escape(name)}[= ][\"']?([^\s\"']*/[^\s\"']*)", text)


def _is_led(file: Path, name: str, path: str) -> bool:
    """Whether `_through_shims` puts a shim in front of this path."""
    return file.suffix != ".fish" and path.startswith(("/", "~/", "$HOME/")) and path.endswith(f"/{name}")


def _through_shims(shims: Path, names: Iterable[str]) -> str:
    """A shell does not look on PATH for an alias of a path, so the shim is put in front of that path.

    A shim takes a program of its own name as its first argument.
    """
    prefix = shlex.quote(f"command {shlex.quote(str(shims))}/")
    return f"""for _tallygate_name in {shlex.join(names)}; do
    alias "$_tallygate_name" >/dev/null 2>&1 || continue
    _tallygate_alias=$(alias "$_tallygate_name")
    eval "_tallygate_alias=${{_tallygate_alias#*=}}"
    _tallygate_program=${{_tallygate_alias%% *}}
    case "$_tallygate_program" in
        '~/'* | '$HOME/'*) _tallygate_program=$HOME/${{_tallygate_program#*/}} ;;
    esac
    case "$_tallygate_program" in /*/"$_tallygate_name")
        if [ -x "$_tallygate_program" ]; then
            alias "$_tallygate_name="{prefix}"$_tallygate_name $_tallygate_alias"
        fi ;;
    esac
done
unset _tallygate_name _tallygate_alias _tallygate_program
"""


def write_scripts(shims: Path, names: Iterable[str]) -> None:
    """Installers and version managers put their folders first later on, so it is done for each command.

    Inside a run they leave PATH alone, because the run's own shims come first there.
    """
    ours, script = shlex.quote(str(shims)), shlex.quote(str(shims / _FOR_SH))
    again = shlex.quote(line_for(Path(), shims))
    for_sh = f"""if [ -z "${{TALLYGATE_SHIMS-}}" ]; then
    _tallygate_shims={ours}
    case "$PATH" in "$_tallygate_shims":*) ;; *)
        PATH=":$PATH:"
        case "$PATH" in *:"$_tallygate_shims":*)
            PATH="${{PATH%%:"$_tallygate_shims":*}}:${{PATH#*:"$_tallygate_shims":}}" ;;
        esac
        export PATH="$_tallygate_shims${{PATH%:}}" ;;
    esac
    unset _tallygate_shims
    if [ -n "${{ZSH_VERSION-}}" ]; then
        _tallygate_path() {{ if [ -r {script} ]; then . {script}; fi; }}
        autoload -Uz add-zsh-hook
        add-zsh-hook preexec _tallygate_path
        # By the time of preexec, a command's aliases have been expanded.
        add-zsh-hook precmd _tallygate_path
    elif [ -n "${{BASH_VERSION-}}" ]; then
        case "${{PROMPT_COMMAND-}}" in *{again}*) ;; *)
            PROMPT_COMMAND="${{PROMPT_COMMAND-}}
"{again} ;;
        esac
    fi
fi
"""
    fish = _fish_quoted(shims)
    for_fish = f"""function _tallygate_path --on-event fish_preexec
    if not set -q TALLYGATE_SHIMS; and test -d {fish}
        while set -l index (contains -i -- {fish} $PATH)
            set -e PATH[$index]
        end
        set -gx PATH {fish} $PATH
    end
end
_tallygate_path
"""
    write_whole(shims / _FOR_SH, os.fsencode(for_sh + _through_shims(shims, names)))
    write_whole(shims / _FOR_FISH, os.fsencode(for_fish))


def _fish_quoted(path: Path) -> str:
    return "'" + re.sub(r"([\\'])", r"\\\1", str(path)) + "'"


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
