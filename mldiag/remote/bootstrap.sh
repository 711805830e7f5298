# Runs a step's command under mldiag, or else by itself. POSIX sh; the image may have no Python.
# Arguments: installer, options, an output's URI, the step's inputs, and more for the module's main.
mldiag_installer=$1
shift
mldiag_load="import sys; sys.path[:] = filter(None, [sys.argv[1], *sys.path]); import $mldiag_module"
mldiag_run="$mldiag_load; $mldiag_module.main(*sys.argv[1:])"

# dash drops variables whose names it could not use itself, such as a.b. This gives them back.
mldiag_exec() {
  mldiag_count=$#
  read -r mldiag_pid mldiag_rest 2>/dev/null </proc/self/stat
  set -f
  mldiag_split=$IFS IFS='
'
  for mldiag_entry in $(tr '\0\n' '\n\1' 2>/dev/null <"/proc/$mldiag_pid/environ"); do
    case ${mldiag_entry%%=*} in
      [0-9]* | *[!A-Za-z0-9_]*) set -- "$(printf %s "$mldiag_entry" | tr '\1' '\n')" "$@" ;;
    esac
  done
  IFS=$mldiag_split
  [ $# = "$mldiag_count" ] || set -- env -- "$@"
  exec "$@"
}

# mldiag may have an environment of its own, which its command's first line names.
mldiag_own=$(command -v mldiag) && read -r mldiag_own <"$mldiag_own"
case $mldiag_own in *python*) ;; *) mldiag_own= ;; esac
for mldiag_python in "python3" python "${mldiag_own#??}"; do
  if "$mldiag_python" -c "$mldiag_load" "" </dev/null >/dev/null 2>&1; then
    mldiag_exec "$mldiag_python" -c "$mldiag_run" "" "$@"
  fi
done

mldiag_why="The image has no mldiag. Add it to the image, or pass install_from=."
if [ "$mldiag_installer" != - ]; then
  mldiag_why="The image has no Python 3.10 or later to install mldiag with."
  for mldiag_python in "python3" python; do
    "$mldiag_python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' </dev/null >/dev/null 2>&1 || continue
    if mldiag_answer=$("$mldiag_python" -I -c "$mldiag_installer" "$1" "$2" "$3" "$mldiag_module" </dev/null 2>/dev/null); then
      mldiag_exec "$mldiag_python" -c "$mldiag_run" "$mldiag_answer" "$@"
    fi
    mldiag_why="Installing mldiag failed. $mldiag_answer"
    break
  done
fi

printf 'mldiag: warning: the step runs without diagnostics. %s\n' "$mldiag_why" >&2
