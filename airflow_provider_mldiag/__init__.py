"""Runs, metrics and profiles for Airflow tasks."""
