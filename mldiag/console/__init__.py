"""The web console: its pages, its JSON API, and the proxy in front of the viewers.

``app`` assembles it, and ``server`` runs it outside Airflow. It needs the ``console`` extra. Every URL that
it generates is relative, so it works wherever it is mounted.
"""
