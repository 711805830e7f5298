"""TensorBoard and XProf instances, which all consoles and commands of one user on a machine share.

``instances`` is the way in. Each instance has a record (``registry``) and, while it runs, a detached process
(``keeper``) that owns its mirrors and its viewer. A back end is one file and one line in ``backends``.
``servers`` runs inside the viewer's process.

This package may import ``index`` and all below it. Only ``servers`` imports the viewers or a web server.
"""
