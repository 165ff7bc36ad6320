"""A pytest plugin for `benchmarks.installs`. It imports every test file, and runs some of each."""


def pytest_addoption(parser):
    parser.addoption("--sample", help="1/8 runs every eighth test, from the second")


def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("sample").split("/"))
    items[:] = items[first % step :: step]
