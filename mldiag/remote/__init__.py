"""Jobs in containers that an orchestrator makes. It knows no orchestrator, and no Kubernetes client.

Before: ``startup`` gives the words that find mldiag in the image (``bootstrap.sh``) or install it
(``installer``, perhaps from ``wheel``). Inside: ``launcher`` runs the job that an ``order`` describes.
After: ``fate`` reads a pod's status, and ``record`` ends the run where its agent could not.
"""
