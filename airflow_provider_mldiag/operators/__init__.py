"""Drop-in forms of Airflow's operators."""
