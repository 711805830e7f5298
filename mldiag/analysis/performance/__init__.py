"""Works out how fast a run was, where its time went, and how it differs from another run.

``recorded`` and ``figures`` read the store, and ``baselines`` finds the run to compare with. ``comparison``
is the entry point for comparing, ``gates`` for regression gates, and ``run_goodput`` for goodput.
"""
