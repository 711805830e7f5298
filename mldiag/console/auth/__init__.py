"""Authentication and access control.

Every request passes ``middleware``, which applies ``limits`` and asks an authenticator for a principal
(``principals``). Outside Airflow, ``origins`` checks the host name first and ``sign_in`` authenticates, with
``peers`` to recognise the console's owner. Where viewers run on another host name, ``viewer_redirect`` sends
users there with ``signed_links``, which ``viewer_sessions`` accepts.
"""
