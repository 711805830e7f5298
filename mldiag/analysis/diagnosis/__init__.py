"""Works out why a job failed.

``log_filter`` keeps a bounded part of the log, ``lines`` strips what loggers added, and ``incidents`` applies
the ``rules`` in ``families/`` to find the errors. ``first_cause`` picks one, and ``verdicts`` weighs it
against the exit code and the measurements in ``facts``. ``stored`` does all this for a run.
"""
