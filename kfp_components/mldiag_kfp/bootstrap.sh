# Runs a step's command under mldiag, or else by itself. POSIX sh; the image may have no Python.
# Arguments: installer, options, summary URI, executor input, three output paths, then the command.
mldiag_installer=$1
shift
mldiag_load='import sys; sys.path[:] = filter(None, [sys.argv[1], *sys.path]); import mldiag_kfp.launcher'
mldiag_run="$mldiag_load; mldiag_kfp.launcher.main(*sys.argv[1:])"

# mldiag may have an environment of its own, which its command's first line names.
mldiag_own=$(command -v mldiag) && read -r mldiag_own <"$mldiag_own"
case $mldiag_own in *python*) ;; *) mldiag_own= ;; esac
for mldiag_python in "python3" python "${mldiag_own#??}"; do
  if "$mldiag_python" -c "$mldiag_load" "" </dev/null >/dev/null 2>&1; then
    exec "$mldiag_python" -c "$mldiag_run" "" "$@"
  fi
done

mldiag_why="The image has no mldiag. Add it to the image, or pass install_from= to instrument."
if [ "$mldiag_installer" != - ]; then
  mldiag_why="The image has no Python 3.10 or later to install mldiag with."
  for mldiag_python in "python3" python; do
    "$mldiag_python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' </dev/null >/dev/null 2>&1 || continue
    if mldiag_answer=$("$mldiag_python" -I -c "$mldiag_installer" "$1" "$2" </dev/null 2>/dev/null); then
      exec "$mldiag_python" -c "$mldiag_run" "$mldiag_answer" "$@"
    fi
    mldiag_why="Installing mldiag failed. $mldiag_answer"
    break
  done
fi

printf 'mldiag: warning: the step runs without diagnostics. %s\n' "$mldiag_why" >&2
{
  mkdir -p "${4%/*}" "${5%/*}" "${6%/*}"
  echo '{}' >"$4"
  echo 'This step ran without diagnostics. Its log says why.' >"$5"
  echo '{"outputs": []}' >"$6"
} 2>/dev/null
shift 6
exec "$@"
