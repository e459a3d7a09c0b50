from tests.support.toy_stage import bench  # noqa: F401
