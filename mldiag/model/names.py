"""Names and groups of the series that mldiag records by itself."""

# Groups keep a user's name from colliding with one of ours.
USER = "user"
TIMING = "timing"
SYSTEM = "system"

STEP_TIME = "step_time"
HOST_STEP_TIME = "step_time/host_timed"
DEVICE_STEP_TIME = "step_time/device_timed"
PHASE_PREFIX = "phase/"
SYSTEM_PREFIX = "system/"

MAX_NAME_LENGTH = 1000
