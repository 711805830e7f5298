"""TensorBoard and XProf instances, which all consoles and commands of one user on a machine share.

``manager`` is the entry point. Each instance has a record (``registry``) and, while it runs, a detached
process (``supervisor``) that owns its viewer and its local copies of runs (``mirror``). A kind of viewer is
one file and one line in ``backends``. ``servers`` runs inside the viewer's process, and is the only part that
imports the viewers or a web server.
"""
