# To see what each task would capture: mldiag plan check dags/plan.yaml --dag dags/plan_dag.py
timezone: Europe/Berlin
budget: {captures: 3, size: 500MB}  # for each run, over all of its tries
rules:  # a task follows the first rule that matches both it and the DAG run
  - tasks: "train_*"
    profile: 100-110
    runs: first of day
  - tasks: "train_*"
    profile: on slowdown for 5
