from tests.integration.kfp_components.conftest import local_runner as local_runner
from tests.support.google_cloud.fixtures import cloud as cloud
from tests.support.google_cloud.fixtures import google_cloud as google_cloud
