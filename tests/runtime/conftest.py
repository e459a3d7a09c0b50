from tests.support.pipeline import pipeline  # noqa: F401
from tests.support.toy_stage import bench, wide_bench  # noqa: F401
