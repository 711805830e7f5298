"""Mounts the console in Airflow's API server. Other Airflow processes may import only ``address``."""
