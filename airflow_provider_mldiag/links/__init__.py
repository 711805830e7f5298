"""The buttons on a task's Details tab."""
