"""Pods get the wheel in a ConfigMap, which Kubernetes limits to 1 MiB."""

from mldiag.remote import wheel


def test_the_wheel_fits_into_a_config_map():
    assert len(wheel.build()) < 2**20 - 2000  # other versions of zlib compress a little differently
