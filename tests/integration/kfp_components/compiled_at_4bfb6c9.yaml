# The steps of a pipeline as mldiag compiled them at commit 4bfb6c9. Never regenerate this file.
# Left out: the graph, the inputs' declarations, and the text that installs mldiag or kfp where it is missing.
components:
  comp-mldiag-failure-report:
    outputDefinitions:
      artifacts:
        report:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-mldiag-gate:
    outputDefinitions:
      artifacts:
        report:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-mldiag-tensorboard:
    outputDefinitions:
      artifacts:
        logs:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-mldiag-training:
    outputDefinitions:
      artifacts:
        mldiag_metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        mldiag_summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        output:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-mldiag-vertex-job:
    outputDefinitions:
      artifacts:
        mldiag_metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        mldiag_summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-train:
    outputDefinitions:
      artifacts:
        mldiag_metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        mldiag_summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
        mlpipeline_ui_metadata:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-mldiag-failure-report:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - mldiag_failure_report
        command:
        - sh
        - -ec
        - |
          program_path=$(mktemp -d)

          printf "%s" "$0" > "$program_path/ephemeral_component.py"
          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"
        - |2+

          import kfp
          from kfp import dsl
          from kfp.dsl import *
          from typing import *

          def mldiag_failure_report(
              status: PipelineTaskFinalStatus, options: str, installer: str, report: Output[Markdown]
          ) -> None:
              # Only this function's text reaches the step. It must not fail a pipeline that has succeeded.
              import importlib.util
              import subprocess
              import sys
              from pathlib import Path

              try:
                  if installer and importlib.util.find_spec("mldiag_kfp") is None:
                      command = [sys.executable, "-I", "-c", installer, options, report.uri, "{}", "mldiag_kfp.report"]
                      done = subprocess.run(command, capture_output=True, text=True)
                      if done.returncode:
                          raise RuntimeError(f"Installing mldiag failed. {done.stdout}")
                      sys.path.insert(0, done.stdout.strip())
                  from mldiag_kfp.report import main

                  main(options, report.uri, report.path, vars(status))
              except Exception as error:
                  fix = " Give failure_report a base_image that has mldiag, or install_from."
                  why = f"There is no failure report: {error}.{fix if isinstance(error, ImportError) else ''}"
                  print(f"mldiag: warning: {why}", file=sys.stderr)
                  Path(report.path).parent.mkdir(parents=True, exist_ok=True)
                  Path(report.path).write_text(why)

        image: python:3.11
    exec-mldiag-gate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - mldiag_gate
        command:
        - sh
        - -ec
        - |
          program_path=$(mktemp -d)

          printf "%s" "$0" > "$program_path/ephemeral_component.py"
          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"
        - |2+

          import kfp
          from kfp import dsl
          from kfp.dsl import *
          from typing import *

          def mldiag_gate(
              names: list,  # type: ignore[type-arg]
              slower: str,
              more_memory: str,
              worse: str,
              baseline: str,
              on_regression: str,
              options: str,
              installer: str,
              report: Output[Markdown],
          ) -> None:
              # Only this function's text reaches the step.
              import importlib.util
              import subprocess
              import sys
              from pathlib import Path

              try:
                  if installer and importlib.util.find_spec("mldiag_kfp") is None:
                      command = [sys.executable, "-I", "-c", installer, options, report.uri, "{}", "mldiag_kfp.gate"]
                      done = subprocess.run(command, capture_output=True, text=True)
                      if done.returncode:
                          raise ImportError(f"Installing mldiag failed. {done.stdout}")
                      sys.path.insert(0, done.stdout.strip())
                  from mldiag_kfp.gate import main
              except ImportError as error:
                  why = f"Nothing was compared: {error}. Give the gate a base_image that has mldiag, or install_from."
                  if on_regression.strip().lower() != "warn":
                      sys.exit(f"mldiag: {why}")
                  print(f"mldiag: warning: {why}", file=sys.stderr)
                  Path(report.path).parent.mkdir(parents=True, exist_ok=True)
                  Path(report.path).write_text(why)
                  return
              margins = {"slower": slower, "more_memory": more_memory, "worse": worse}
              given = {"names": names, "baseline": baseline, "on_regression": on_regression, **margins}
              if code := main(options, report.uri, report.path, given):
                  sys.exit(code)

        image: python:3.11
    exec-mldiag-tensorboard:
      container:
        args:
        - '{"from_inputs": true}'
        - '{{$.outputs.artifacts[''logs''].uri}}'
        - '{{$}}'
        - '{{$.outputs.artifacts[''logs''].path}}'
        - '{{$.outputs.artifacts[''summary''].path}}'
        - '{{$.outputs.artifacts[''mlpipeline_ui_metadata''].path}}'
        command:
        - sh
        - -c
        - |
          mldiag_module=mldiag_kfp.board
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
          mkdir -p "$4" "${5%/*}" "${6%/*}"
          echo 'There is no TensorBoard. The log says why.' >"$5"
          echo '{"outputs": []}' >"$6"
        - mldiag-board
        - '-'
        image: '{{$.inputs.parameters[''image'']}}'
    exec-mldiag-training:
      container:
        args:
        - '{{$.outputs.artifacts[''output''].path}}'
        - '{{$.inputs.parameters[''command'']}}'
        command:
        - sh
        - -c
        - |
          mldiag_module=mldiag_kfp.ready_made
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
          {
            mkdir -p "${4%/*}" "${5%/*}" "${6%/*}"
            echo '{}' >"$4"
            echo 'This step ran without diagnostics. Its log says why.' >"$5"
            echo '{"outputs": []}' >"$6"
          } 2>/dev/null
          shift 6
          mldiag_exec "$@"
        - mldiag-step
        - '-'
        - '{"settings": {"profile": "5-6"}, "config": {"lr": 1}, "profile_options": "shapes=true", "stop_on": "hang", "plan": {"rules": [], "budget": {"captures": null, "size": null}, "timezone": "UTC", "zone_data": null}, "from_inputs": true}'
        - '{{$.outputs.artifacts[''mldiag_summary''].uri}}'
        - '{{$}}'
        - '{{$.outputs.artifacts[''mldiag_metrics''].path}}'
        - '{{$.outputs.artifacts[''mldiag_summary''].path}}'
        - '{{$.outputs.artifacts[''mlpipeline_ui_metadata''].path}}'
        - sh
        - -c
        - mkdir -p "$0" && OUTPUT_DIR=$0 exec sh -c "$1"
        image: '{{$.inputs.parameters[''image'']}}'
    exec-mldiag-vertex-job:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - mldiag_vertex_job
        command:
        - sh
        - -ec
        - |
          program_path=$(mktemp -d)

          printf "%s" "$0" > "$program_path/ephemeral_component.py"
          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"
        - |2+

          import kfp
          from kfp import dsl
          from kfp.dsl import *
          from typing import *

          def mldiag_vertex_job(
              project: str,
              location: str,
              staging_bucket: str,
              image: str,
              mldiag_summary: Output[Markdown],
              mldiag_metrics: Output[Metrics],
              source: str = "",
              module: str = "",
              requirements: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
              command: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
              args: Optional[list] = None,  # type: ignore[type-arg]  # noqa: UP045
              env: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
              machine_type: str = "n1-standard-4",
              accelerator_type: str = "",
              accelerator_count: int = 0,
              replicas: int = 1,
              service_account: str = "",
              tensorboard: str = "",
              cloud_profiler: bool = True,
              output_dir: str = "",
              labels: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
              job_spec: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
              pending_timeout: str = "2h",
              poll_interval: float = 15.0,
              profile: str = "",
              profile_ranks: str = "",
              profile_options: str = "",
              run_config: Optional[dict] = None,  # type: ignore[type-arg]  # noqa: UP045
              stop_on: str = "",
              store: str = "",
              console_url: str = "",
              install_from: str = "",
              installer: str = "",
          ) -> str:
              """Runs a Vertex AI custom job as a run, and returns its name. See mldiag's docs/vertex.md."""
              given = dict(locals())
              import importlib.util
              import json
              import subprocess
              import sys

              if importlib.util.find_spec("mldiag_kfp") is None:
                  options = json.dumps({"install_from": install_from, "extras": "vertex", "settings": {"store": store}})
                  words = [
                      sys.executable,
                      "-I",
                      "-c",
                      installer,
                      options,
                      mldiag_summary.uri,
                      "{}",
                      "mldiag_kfp.vertex",
                  ]
                  done = subprocess.run(words, capture_output=True, text=True)
                  if done.returncode:
                      raise RuntimeError(f"This step needs mldiag. {done.stdout}")
                  sys.path.insert(0, done.stdout.strip())
                  for name in [name for name in sys.modules if name.split(".")[0] == "google"]:
                      del sys.modules[name]  # kfp has loaded the image's own, which need not fit Google's clients
              from mldiag_kfp.vertex import main

              return main(given, mldiag_summary, mldiag_metrics)

        image: python:3.11
    exec-train:
      container:
        command:
        - sh
        - -c
        - |
          mldiag_module=mldiag_kfp.launcher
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
          {
            mkdir -p "${4%/*}" "${5%/*}" "${6%/*}"
            echo '{}' >"$4"
            echo 'This step ran without diagnostics. Its log says why.' >"$5"
            echo '{"outputs": []}' >"$6"
          } 2>/dev/null
          shift 6
          mldiag_exec "$@"
        - mldiag-step
        - '-'
        - '{"settings": {"profile": "5-6"}, "config": {"lr": 1}, "image": "trainer:1", "profile_options": "shapes=true", "stop_on": "hang", "plan": {"rules": [{"number": 1, "profile": "1", "ranks": "all", "options": "", "runs": "always"}], "budget": {"captures": null, "size": null}, "timezone": "UTC", "zone_data": null}}'
        - '{{$.outputs.artifacts[''mldiag_summary''].uri}}'
        - '{{$}}'
        - '{{$.outputs.artifacts[''mldiag_metrics''].path}}'
        - '{{$.outputs.artifacts[''mldiag_summary''].path}}'
        - '{{$.outputs.artifacts[''mlpipeline_ui_metadata''].path}}'
        - python
        - -c
        - import mldiag; mldiag.metrics.record('loss', 2)
        image: trainer:1
pipelineInfo:
  name: nightly
