from tests.cuda_farm.worker.conftest import bucket, gpus  # noqa: F401
from tests.cuda_farm.worker.test_nodes import machines  # noqa: F401
