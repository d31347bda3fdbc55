import emulator
import pytest


@pytest.fixture(params=emulator.BACK_ENDS)
def either_back_end(request):
    with emulator.on_back_end(request.param):
        yield
