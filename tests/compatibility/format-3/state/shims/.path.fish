function _tallygate_path --on-event fish_preexec
    if not set -q TALLYGATE_SHIMS; and test -d '/home/user/state/shims'
        while set -l index (contains -i -- '/home/user/state/shims' $PATH)
            set -e PATH[$index]
        end
        set -gx PATH '/home/user/state/shims' $PATH
    end
end
_tallygate_path
