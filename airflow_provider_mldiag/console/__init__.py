"""The console inside Airflow's API server. Other processes may import only ``address``."""
