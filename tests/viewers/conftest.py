from tests.support.instances import no_instance_is_left  # noqa: F401
